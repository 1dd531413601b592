//! The shared ring, as a faulty peer might write it.

#![no_main]

libfuzzer_sys::fuzz_target!(|script: &[u8]| tagwire_ring::spsc::fuzz(script));
