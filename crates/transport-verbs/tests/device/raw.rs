//! The unsafe steps of the tests.

use tagwire_transport::SpanMut;

/// A copy of `bytes` that is never freed, and so can be lent for any length of time.
pub(crate) fn lend(bytes: &[u8]) -> SpanMut {
    let memory = bytes.to_vec().leak();
    // SAFETY: the memory is leaked, and reached only through the span.
    unsafe { SpanMut::from_raw(memory.as_mut_ptr(), memory.len()) }
}

/// Runs `body` on a forked child's copy of `value`, and gives the parent's back.
pub(crate) fn in_child<T>(value: T, body: impl FnOnce(T)) -> T {
    let mut status = -1;
    // SAFETY: the child takes no lock but the allocator's, which glibc makes safe across a fork.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| body(value)));
            libc::_exit(outcome.is_err().into());
        }
        assert!(child > 0 && libc::waitpid(child, &mut status, 0) == child);
    }
    assert_eq!(status, 0, "the child failed");
    value
}
