//! Jobs whose ranks are of both releases, and meet by the environment convention.

use tagwire::Builder;
use tagwire_job::Job;
use tagwire_testkit::{Rank, check, pattern};

use crate::support::{LONG, TAG, TRANSPORTS, assert_carried_by, cast, casts};

#[test]
#[ignore = "needs a release's build"]
fn a_job_forms_and_its_collectives_agree() {
    // A loopback address of this process's own, with ports below those that the kernel hands out.
    let [_, a, b, c] = std::process::id().to_be_bytes();
    let mut ports = 22_000..;
    for (size, transport) in [2, 3].into_iter().flat_map(|size| TRANSPORTS.map(|it| (size, it))) {
        for (ranks, port) in casts(size).zip(&mut ports) {
            let ranks =
                (0..size).fold(ranks, |ranks, rank| ranks.env(rank, "RANK", rank.to_string()));
            let ranks = ranks
                .env_all("WORLD_SIZE", size.to_string())
                .env_all("MASTER_ADDR", format!("127.{}.{b}.{c}", a + 1))
                .env_all("MASTER_PORT", port.to_string())
                .env_all("TAGWIRE_KEY", "a key for tests");
            ranks.run(|rank| {
                let builder = Builder::new().transports(transport).interfaces("127.0.0.1");
                let mut job = Job::join_with(&builder).unwrap();
                collaborate(&mut job, rank);
                assert_carried_by(&job, transport);
                job.finish().unwrap();
            });
        }
    }
}

#[test]
#[ignore = "needs a release's build"]
fn a_job_forms_that_is_large_enough_for_a_tree() {
    const SIZE: usize = 18;
    let [_, a, b, c] = std::process::id().to_be_bytes();
    for (old, port) in [0b1, 0b10_0000_0000_0010_0010].into_iter().zip(22_900..) {
        let ranks = cast(SIZE, old).env_all("WORLD_SIZE", SIZE.to_string());
        let ranks = (0..SIZE).fold(ranks, |ranks, rank| ranks.env(rank, "RANK", rank.to_string()));
        let ranks = ranks.env_all("MASTER_ADDR", format!("127.{}.{b}.{c}", a + 1));
        ranks.env_all("MASTER_PORT", port.to_string()).run(|rank| {
            let mut job = Job::join_with(&Builder::new().interfaces("127.0.0.1")).unwrap();
            assert!(job.all_gather(&[rank.index()]).unwrap().into_iter().eq(0..SIZE));
            job.finish().unwrap();
        });
    }
}

fn collaborate(job: &mut Job, rank: &Rank) {
    let (index, size) = (rank.index(), rank.size());
    assert_eq!((job.rank(), job.size()), (index, size));
    job.barrier().unwrap();
    for (root, len) in (0..size).flat_map(|root| [8, 70_000, LONG].map(|len| (root, len))) {
        let mut data = if index == root { pattern(len, root as u64) } else { vec![0; len] };
        job.broadcast(root, &mut data).unwrap();
        check(&data, root as u64);
    }
    for len in [3, 70_000] {
        let all = job.all_gather(&pattern(len, index as u64)).unwrap();
        assert_eq!(all.len(), len * size);
        all.chunks(len).zip(0..).for_each(|(part, seed)| check(part, seed));

        // Strings of digits, so that the order of the ranks shows.
        let mut digits = vec![index as u32 + 1; len];
        job.all_reduce(&mut digits, |a, b| a * 10u32.pow(b.ilog10() + 1) + b).unwrap();
        assert!(digits == vec![if size == 2 { 12 } else { 123 }; len]);
    }
    let next = job.peer((index + 1) % size).unwrap();
    job.send(next, TAG, &[index]).unwrap();
    let mut previous = [0usize];
    let source = job.recv(TAG, &mut previous).unwrap().source;
    assert_eq!(job.rank_of(source), Some(previous[0]));
}
