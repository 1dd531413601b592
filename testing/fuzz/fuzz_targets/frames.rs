//! The engine, under a faulty peer's frames.

#![no_main]

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    tagwire_sim::faulty_peer(script);
});
