//! Non-blocking calls on borrowed slices.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use tagwire::{Access, AtomicOp, Error, ErrorKind, Peer, RecvOptions, Tag};
use tagwire_conformance::{Side, on_pairs};
use tagwire_testkit::{check, pattern};

use crate::{BRIEFLY, LENGTHS, LONG, TAG, fails};

#[test]
fn a_scope_ends_when_all_its_operations_have() {
    let exchange = |side: &mut Side<'_, '_>, other: Peer| {
        let sent = LENGTHS.map(|len| pattern(len, len as u64));
        let mut got = LENGTHS.map(|len| vec![0u8; len]);
        let outcome = side.scope(|scope| {
            sent.iter().try_for_each(|data| scope.send(other, TAG, data).map(drop))?;
            got.iter_mut().try_for_each(|buffer| scope.recv(TAG, buffer).map(drop))
        });
        assert_eq!(outcome, Ok(()));
        assert!(got == sent);
    };
    on_pairs(exchange, exchange);
}

#[test]
fn tickets_are_tested_and_awaited_one_by_one() {
    on_pairs(
        |a, b| {
            a.recv(TAG, &mut [0u8; 0]).unwrap();
            a.send(b, Tag(2), &[20u32]).unwrap();
            let mut reply = [0u32];
            a.recv(TAG, &mut reply).unwrap();
            a.send(b, Tag(1), &reply).unwrap();
        },
        |b, a| {
            let (mut first, mut second) = ([0u32], [0u32]);
            let outcome = b.scope(|scope| {
                let tickets = [scope.recv(Tag(1), &mut first)?, scope.recv(Tag(2), &mut second)?];
                fails(scope.wait_any(&tickets, BRIEFLY), ErrorKind::TimedOut);
                fails(scope.wait_all(BRIEFLY), ErrorKind::TimedOut);
                scope.send::<u8>(a, TAG, &[])?;
                assert_eq!(scope.wait_any(&tickets, None)?, 1);

                let [one, two] = tickets;
                assert!(scope.test(&two) && !scope.test(&one) && !scope.test_all());
                let (status, value) = scope.wait(two)?;
                assert_eq!((status.source, status.tag), (a, Tag(2)));
                value[0] += 1;
                scope.send(a, TAG, value).map(drop)
            });
            assert_eq!((outcome, first), (Ok(()), [21]));
        },
    );
}

#[test]
fn a_scope_that_fails_or_panics_lets_go_of_its_slices() {
    on_pairs(
        |a, b| {
            for panics in [false, true] {
                let (sent, mut buffer) = (pattern(LONG, 1), [0u8; 8]);
                let outcome = catch_unwind(AssertUnwindSafe(|| {
                    a.scope(|scope| {
                        scope.recv(TAG, &mut buffer)?;
                        scope.send(b, TAG, &sent)?;
                        if panics {
                            // Unlike `panic!`, this spends no time on a backtrace.
                            resume_unwind(Box::new(()));
                        }
                        Err::<(), _>(Error::new(ErrorKind::Busy, "the body gives up"))
                    })
                }));
                let kind = outcome.ok().map(|it| it.unwrap_err().kind());
                assert_eq!(kind, (!panics).then_some(ErrorKind::Busy));
                drop(sent);
                a.meet();
                a.expect(TAG, 8, 2);
                assert_eq!(buffer, [0; 8]);
            }
        },
        |b, a| {
            for _ in 0..2 {
                b.meet();
                b.send(a, TAG, &pattern(8, 2)).unwrap();
            }
        },
    );
}

#[test]
fn a_failure_that_nobody_waited_for_fails_the_scope() {
    on_pairs(
        |a, b| a.send(b, TAG, &[0u8; 9]).unwrap(),
        |b, _| {
            let (mut short, mut never) = ([0u8; 8], [0u8; 8]);
            let outcome = b.scope(|scope| {
                scope.recv(Tag(99), &mut never)?;
                scope.recv(TAG, &mut short).map(drop)
            });
            assert_eq!(fails(outcome, ErrorKind::Truncated).message_len(), Some(9));
        },
    );
}

#[test]
fn a_scope_writes_and_reads_remote_memory() {
    on_pairs(
        |a, b| {
            let key = a.hear_key();
            let (sent, mut got) = (pattern(LONG, 1), vec![0u8; LONG]);
            let outcome = a.scope(|scope| {
                scope.write(b, key, &sent)?;
                scope.read(b, tagwire::RmaOptions::from(key).fence(), &mut got).map(drop)
            });
            assert_eq!(outcome, Ok(()));
            check(&got, 1);
        },
        |b, _| _ = b.expose(vec![0u8; LONG], Access::READ_WRITE),
    );
}

#[test]
fn a_scope_applies_atomics_and_flushes() {
    on_pairs(
        |a, b| {
            let (key, mut summed, mut swapped) = (a.hear_key(), [0i32; 2], [0i32; 2]);
            let outcome = a.scope(|scope| {
                scope.atomic(b, key, AtomicOp::Sum, &[10, 20])?;
                let fetch = scope.fetch_atomic(b, key, AtomicOp::Min, &[15, 15], &mut summed)?;
                let flush = scope.flush(b)?;
                scope.wait(flush)?;
                assert!(scope.test_all());
                let (_, old) = scope.wait(fetch)?;
                scope.compare_atomic(b, key, AtomicOp::CompareSwap, &[0, 0], old, &mut swapped)?;
                Ok::<_, Error>(())
            });
            assert_eq!((outcome, summed, swapped), (Ok(()), [11, 22], [11, 15]));
            a.meet();
        },
        |b, _| {
            let region = b.expose(vec![1i32, 2], Access::READ_WRITE);
            b.meet();
            assert_eq!(b.region(region), Ok(&[0i32, 15][..]));
        },
    );
}

#[test]
fn a_scope_cancels_one_operation_and_probes_while_others_go_on() {
    on_pairs(
        |a, b| {
            // Its context is the number of the scope's first ticket.
            a.post_recv(RecvOptions::tagged(Tag(3)).context(1), vec![0u8]).unwrap();
            let (unwanted, mut never, mut got) = (vec![0u8; LONG], [0u16], Vec::new());
            let outcome = a.scope(|scope| {
                let received = scope.recv(Tag(1), &mut never)?.without_slice();
                for ticket in [received, scope.send(b, Tag(1), &unwanted)?] {
                    scope.cancel(&ticket)?;
                    fails(scope.wait(ticket), ErrorKind::Cancelled);
                }
                scope.send(b, TAG, &[0u8])?;
                let seen = scope.peek(RecvOptions::tagged(Tag(1)).timeout(Duration::MAX))?.unwrap();
                got.resize(seen.len, 0u8);
                let claim = scope.claim(Tag(1))?.unwrap();
                scope.recv(claim, &mut got).map(drop)
            });
            assert!(outcome.is_ok() && got == pattern(LONG, 1), "{outcome:?}");
            assert_eq!(a.success().tag(), Some(Tag(3)));
        },
        |b, a| {
            b.recv(TAG, &mut [0u8]).unwrap();
            b.send(a, Tag(1), &pattern(LONG, 1)).unwrap();
            b.send(a, Tag(3), &[0u8]).unwrap();
        },
    );
}
