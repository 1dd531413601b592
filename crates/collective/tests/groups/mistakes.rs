use std::sync::Arc;

use tagwire::{Buffer, ErrorKind};
use tagwire_collective::*;
use tagwire_testkit::watchdog;

use crate::{alone, join, ranks_on};

/// What most ranks call, and what rank 1 calls.
fn disagreements(size: usize) -> Vec<[Collective<'static>; 2]> {
    let (bytes, long) = (|count| vec![0u8; count], 3 << 20);
    let (ones, uneven) = (&[1, 1, 1][..size], &[2, 0, 1][..size]);
    vec![
        [all_reduce(bytes(8), Op::Sum), barrier()],
        [all_reduce(vec![0f32; 2], Op::Sum), all_reduce(vec![0f64; 1], Op::Sum)],
        [all_gather(vec![0f32; size]), all_gather(vec![0u32; size])],
        [all_reduce(bytes(8), Op::Sum), all_reduce(bytes(8), Op::Max)],
        [all_reduce(bytes(8), Op::Sum), all_reduce(bytes(0), Op::Sum)],
        [all_reduce(bytes(8), Op::Sum), all_reduce(bytes(long), Op::Sum)],
        [broadcast(0, bytes(long)), broadcast(0, bytes(long + 1))],
        // Two roots that only send, for short and long data; then no root, so that all only wait.
        [broadcast(0, bytes(8)), broadcast(1, bytes(8))],
        [gather(1, bytes(3 * long)), gather(0, bytes(3 * long))],
        [broadcast(1, bytes(8)), broadcast(0, bytes(8))],
        [all_gather(bytes(size)).counts(ones), all_gather(bytes(size)).counts(uneven)],
        [all_to_all(bytes(size)).counts(ones), all_to_all(bytes(size)).counts(uneven)],
        [all_to_all(bytes(size)), all_to_all(bytes(size)).input(bytes(size))],
        [
            gather(0, bytes(size)).input(bytes(1)).counts(ones),
            gather(0, bytes(0)).input(bytes(2)).counts([]),
        ],
    ]
}

#[test]
fn ranks_that_disagree_all_get_an_error_by_their_next_barrier() {
    let _watchdog = watchdog();
    // Two ranks may have a core each, and then broadcast through cells too.
    for (transport, size) in [("shm", 2), ("shm", 3), ("tcp", 3)] {
        ranks_on(transport, size).run(|rank| {
            let (mut endpoint, world) = join(rank);
            let start = |[usual, odd]: [Collective<'static>; 2]| {
                let group = world.duplicate(&mut endpoint, None).unwrap();
                let call = if world.rank() == 1 { odd } else { usual };
                [call, barrier()].map(|operation| group.start(&mut endpoint, operation))
            };
            let started = Vec::from_iter(disagreements(size).into_iter().map(start));
            for (case, [call, next]) in started.into_iter().enumerate() {
                let first = call.wait(&mut endpoint);
                let error = next.wait(&mut endpoint).map(drop).expect_err(&format!("case {case}"));
                assert_eq!(error.error().kind(), ErrorKind::InvalidInput, "{case}: {error}");
                assert!(error.to_string().contains("the same calls in the same order"), "{error}");
                assert!(
                    case > 5 || first.is_err(),
                    "every rank of case {case} needs rank 1's data"
                );
            }
            world.run(&mut endpoint, barrier()).unwrap();
        });
    }
}

#[test]
fn bad_arguments_are_named_and_leave_the_group_and_the_memory_as_they_were() {
    let _watchdog = watchdog();
    let (mut endpoint, group) = alone();
    let words = |count| vec![7u32; count];
    let read_only = Buffer::from(Arc::<[u8]>::from([1, 2]));
    for (operation, text) in [
        (broadcast(1, words(1)), "there is no rank 1"),
        (broadcast(0, words(1)).input(words(1)), "takes no input"),
        (broadcast(0, read_only), "read-only"),
        (all_reduce(words(1), Op::Sum).counts([1]), "takes no counts"),
        (all_reduce(words(1), Op::Sum).input(words(2)), "has 1 elements, where 2 are needed"),
        (all_reduce(words(1), Op::Sum).input(vec![1f32]), "one element type"),
        (all_reduce(words(1), Reduction::new(|a: u64, _| a)), "one element type"),
        (all_reduce(words(1), Op::Sum).element(Element::F64), "whole number of elements"),
        (all_reduce(vec![1f32], Op::BitOr), "BitOr is not defined"),
        (all_reduce(vec![[1u8; 3]], Op::Sum), "use `Reduction::new`"),
        (all_gather(words(2)).counts([1, 1]), "2 counts for 1 ranks"),
        (all_gather(words(2)).counts([usize::MAX]), "add up to"),
        (all_gather(words(2)).input(words(3)), "has 3 elements, where 2 are needed"),
        (all_to_all(words(2)).input_counts([2]), "input counts"),
        (reduce_scatter(words(1), Op::Sum).input(words(2)), "where 2 are needed"),
    ] {
        let failed = group.start(&mut endpoint, operation).wait(&mut endpoint).unwrap_err();
        assert_eq!(failed.error().kind(), ErrorKind::InvalidInput);
        assert!(failed.to_string().contains(text), "{failed}");
        assert!(!failed.into_operation().unwrap().into_buffers().0.unwrap().is_empty());
    }
    group.run(&mut endpoint, all_reduce(&mut [(); 3], Reduction::new(|(), ()| ()))).unwrap();

    let (mut other, _) = alone();
    assert!(group.run(&mut other, barrier()).unwrap_err().to_string().contains("another endpoint"));
    let (own, others) = (endpoint.address().unwrap(), other.address().unwrap());
    for (list, text) in
        [(vec![], "not in the list"), (vec![others], "not in the list"), (vec![own; 2], "twice")]
    {
        let error = Group::new(&mut endpoint, &list, None).unwrap_err();
        assert!(error.to_string().contains(text), "{error}");
    }
}

#[test]
fn a_reduction_that_panics_fails_the_group_and_its_call() {
    let _watchdog = watchdog();
    ranks_on("shm", 2).run(|rank| {
        let (mut endpoint, group) = join(rank);
        let is_odd = rank.index() == 1;
        let by = Reduction::new(move |a: u8, _| if is_odd { panic!("as planned") } else { a });
        let run =
            std::panic::AssertUnwindSafe(|| group.run(&mut endpoint, all_reduce(&mut [0u8], by)));
        assert_eq!(std::panic::catch_unwind(run).is_err(), is_odd);
        let error = group.run(&mut endpoint, barrier()).unwrap_err();
        assert_eq!((error.kind(), group.culprit(&error)), (ErrorKind::Aborted, Some(1)), "{error}");
        rank.barrier_with(|| endpoint.progress());
    });
}
