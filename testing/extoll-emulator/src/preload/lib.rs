//! The library that `extoll-emulator` preloads: the device file, as librma sees it.

#[allow(unsafe_code)]
mod calls;
#[allow(unsafe_code)]
mod file;
#[allow(unsafe_code)]
#[path = "../interface.rs"]
mod interface;
mod port;
#[allow(unsafe_code)]
mod stand_in;

/// Ends the process, since the test could mean nothing if it went on.
fn give_up(why: impl std::fmt::Display) -> ! {
    eprintln!("extoll-emulator: {why}");
    std::process::abort()
}
