//! Loading the real libraries.
#![allow(unsafe_code)]

use tagwire_psm2_sys::{ActiveCalls, Calls, Family, TIMEOUT, WideCalls};

#[test]
fn a_missing_library_is_named() {
    let _watchdog = tagwire_testkit::watchdog();
    // SAFETY: there is no such file, so nothing runs.
    let error = unsafe { Calls::load(Family::Psm2, "/nonexistent/libpsm2.so.2") }.unwrap_err();
    assert!(error.to_string().contains("/nonexistent/libpsm2.so.2"), "{error}");
}

#[test]
#[ignore = "needs libpsm2-2 and libpsm2-2-compat"]
fn every_function_is_found() {
    let _watchdog = tagwire_testkit::watchdog();
    for family in [Family::Psm2, Family::Psm] {
        // SAFETY: the name is that of the family's library.
        let calls = unsafe { Calls::load(family, family.file_name()) }.unwrap();
        // SAFETY: the table is as it was loaded.
        assert!(unsafe { calls.explain(TIMEOUT) }.to_lowercase().contains("time"));
    }
    // SAFETY: as above.
    unsafe { WideCalls::load(Family::Psm2.file_name()) }.unwrap();
    // SAFETY: as above.
    unsafe { ActiveCalls::load(Family::Psm2.file_name()) }.unwrap();
}
