//! Addresses, keys and transport lists, in their text and binary forms.

#![no_main]

use tagwire_connect::{Address, Key, TransportSet};
use tagwire_engine::RemoteKey;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    for parsed in [Address::from_bytes(bytes), text.parse()] {
        match parsed {
            Ok(address) => check(&address),
            Err(error) => assert!(!error.to_string().is_empty()),
        }
    }
    if let Ok(key) = RemoteKey::from_bytes(bytes) {
        assert_eq!(key.to_bytes(), bytes);
    }
    if let Ok(set) = text.parse::<TransportSet>() {
        assert_eq!(set.to_string().parse().ok(), Some(set));
    }
    assert_eq!(Key::from_bytes(bytes).is_err(), bytes.is_empty());
    drop(text.parse::<Key>());
});

fn check(address: &Address) {
    let bytes = address.to_bytes();
    assert!(bytes.len() <= Address::MAX_LEN || address.is_service());
    assert_eq!(Address::from_bytes(&bytes).ok().as_ref(), Some(address));
    assert_eq!(address.to_string().parse().ok().as_ref(), Some(address));
    assert!(address.context(address.contexts() - 1).is_some());
    assert!(address.context(address.contexts()).is_none());
}
