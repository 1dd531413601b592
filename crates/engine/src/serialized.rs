//! A remote key for `serde`: its binary form, in hexadecimal for formats that people read.

use data_encoding::HEXLOWER_PERMISSIVE as HEX;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::RemoteKey;

/// Needs the `serde` feature. Whoever reads the result can use the key.
impl Serialize for RemoteKey {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let bytes = &self.to_bytes()[..];
        if to.is_human_readable() { HEX.encode(bytes).serialize(to) } else { bytes.serialize(to) }
    }
}

impl<'de> Deserialize<'de> for RemoteKey {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let bytes = match from.is_human_readable() {
            true => HEX.decode(String::deserialize(from)?.trim().as_bytes()).map_err(|_| {
                D::Error::custom("a remote key is 18 hexadecimal digits; pass what was serialized")
            })?,
            false => Vec::deserialize(from)?,
        };
        Self::from_bytes(&bytes).map_err(D::Error::custom)
    }
}
