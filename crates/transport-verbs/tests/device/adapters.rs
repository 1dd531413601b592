//! What other adapters and fabrics would do, as the wrapped library pretends it.

use std::fs;
use std::path::PathBuf;

use ibverbs_sys::ibv_access_flags as flags;
use rustix::thread::{CpuSet, sched_setaffinity};
use tagwire_testkit::{pattern, watchdog};
use tagwire_transport::internal::{OneSided, Rights};
use tagwire_transport::{LinkId, Pace, PullId, Sent, Transport};
use tagwire_transport_verbs::{Config, probe};

use crate::raw::lend;
use crate::support::{Both, LINK, MIB, config, lacks_rig};
use crate::wrapped::{Call, Pretence, calls, pretend};

fn count(calls: &[Call], wanted: Call) -> usize {
    calls.iter().filter(|&&call| call == wanted).count()
}

/// A folder in which the rig's two devices have this file, with these contents.
fn sysfs_with(file: &str, contents: [&str; 2]) -> Option<PathBuf> {
    let folder = std::env::temp_dir().join(format!("sysfs-{}", file.replace('/', "-")));
    for (side, text) in contents.into_iter().enumerate() {
        let path = folder.join(format!("rxe{side}/{file}"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    Some(folder)
}

#[test]
#[ignore = "needs an RDMA device"]
fn no_send_goes_inline_beyond_the_size_granted() {
    let _watchdog = watchdog();
    for granted in [0, 64] {
        pretend(Pretence { inline: Some(granted), ..Pretence::default() });
        let mut both = Both::linked(config);
        for len in [0, 8, 40, 64, 150] {
            both.stream(70, len, Pace::Now);
        }
        let inline = |call| if let Call::Inline { len } = call { len } else { 0 };
        let longest = calls().into_iter().map(inline).max().unwrap();
        assert!(longest <= granted, "{longest} bytes went inline, of {granted} granted");
        assert_eq!(longest > 0, granted > 0, "what is granted is used");
    }
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn every_pair_has_the_ports_partition_and_class_or_those_that_were_chosen() {
    let _watchdog = watchdog();
    if lacks_rig() {
        return;
    }
    let sysfs = sysfs_with("tc/1/traffic_class", ["Global tclass=106\n"; 2]);
    pretend(Pretence { partitions: vec![0x7fff, 0, 0x8002, 0x8003], sysfs, ..Pretence::default() });
    let chosen = |side| config(side).partition(3).service_level(5).traffic_class(160);
    for (config, index, service_level, traffic_class) in
        [(config as fn(_) -> _, 2, 0, 106), (chosen, 3, 5, 160)]
    {
        let (mut both, source) = (Both::linked(config), lend(&pattern(MIB / 16, 1)));
        let _pin = both.a.verbs().pin(source);
        both.transfer(source, lend(&vec![0; source.len()]));
        // Two at each end, and the one that binds memory windows.
        let calls = calls();
        assert_eq!(count(&calls, Call::MakePair), 5);
        assert_eq!(count(&calls, Call::Partition { index }), 5);
        assert_eq!(count(&calls, Call::Route { service_level, traffic_class }), 5);
    }
    let text = probe(&chosen(0)).unwrap();
    assert!(text.contains("P_Key 0x8003, service level 5, traffic class 160"), "{text}");
    let error = probe(&config(0).partition(0x8009)).unwrap_err().to_string();
    assert!(error.contains("not in partition 0x8009, only in [0x7fff, 0x8002, 0x8003]"), "{error}");
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn a_thread_takes_the_adapter_of_its_numa_node() {
    let _watchdog = watchdog();
    if lacks_rig() {
        return;
    }
    let sysfs = sysfs_with("device/local_cpulist", ["1,4-7\n", "0,2-3\n"]);
    let choose = || {
        pretend(Pretence { sysfs, ..Pretence::default() });
        [0, 1].map(|processor| {
            let mut only = CpuSet::new();
            only.set(processor);
            sched_setaffinity(None, &only).unwrap();
            probe(&Config::new()).unwrap()[..4].to_owned()
        })
    };
    assert_eq!(std::thread::spawn(choose).join().unwrap(), ["rxe1", "rxe0"]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn ordering_is_relaxed_for_data_and_strict_for_tickets_and_windows() {
    let _watchdog = watchdog();
    pretend(Pretence::default());
    let (source, into, window) = (lend(&pattern(MIB, 1)), lend(&[0; MIB]), lend(&[0; 20_000]));
    for is_on in [true, false] {
        let mut both = Both::linked(|side| config(side).relaxed_ordering(is_on));
        both.transfer(source, into);
        both.a.verbs().expose(window, Rights { read: true, write: true }).unwrap();
        let mut kinds = [0, 0];
        for call in calls() {
            if let Call::Register { len, access } = call {
                // The tables of tickets and the window are the small ones.
                let is_data = len > window.len();
                let is_relaxed = access & flags::IBV_ACCESS_RELAXED_ORDERING.0 != 0;
                assert_eq!(is_relaxed, is_on && is_data, "{call:?}");
                kinds[usize::from(is_data)] += 1;
            }
        }
        assert_eq!(kinds, [5, 7]);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_later_link_has_one_pair_until_it_first_reads() {
    let _watchdog = watchdog();
    pretend(Pretence::default());
    let mut both = Both::unlinked(config);
    let pairs_added = || {
        let calls = calls();
        count(&calls, Call::MakePair) - count(&calls, Call::DestroyPair)
    };
    both.link(LINK);
    assert_eq!(pairs_added(), 4);

    let data = pattern(100_000, 1);
    let (source, rights) = (lend(&data), Rights { read: true, write: false });
    let (_exposed, window) = both.a.verbs().expose(source, rights).unwrap();
    for (link, both_read) in [(LinkId(64), false), (LinkId(65), true)] {
        both.link(link);
        assert_eq!(both.a.send(link, 0, 8, Pace::Now), Sent::Gone);
        both.until(|both| both.b.reports.frames.pop_front().is_some());
        assert_eq!(pairs_added(), 2);

        let [here, there] = [(); 2].map(|()| lend(&vec![0; data.len()]));
        assert!(both.b.verbs().access(link, PullId(1), (window, 0), OneSided::Read(here)));
        if both_read {
            let offer = both.b.verbs().offer(link, source.view()).unwrap();
            assert!(both.a.verbs().pull(link, PullId(2), offer, there));
            both.until(|both| both.a.reports.pulled.contains(&(PullId(2), true)));
            assert!(there.view().to_vec() == data);
        }
        assert_eq!(both.next_pull(), (PullId(1), true));
        assert!(here.view().to_vec() == data);
        assert_eq!(pairs_added(), 2);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn receive_buffers_grow_until_they_take_an_incast() {
    let _watchdog = watchdog();
    let config = |side| config(side).peer_timeout(std::time::Duration::from_secs(30));
    for (max_shared_receives, slabs) in [(None, 1), (Some(600), 0)] {
        pretend(Pretence { max_shared_receives, ..Pretence::default() });
        let (mut both, links) = (Both::unlinked(config), Vec::from_iter((0..10).map(LinkId)));
        links.iter().for_each(|&link| both.link(link));
        calls();
        // Each round is 640 messages, for 512 buffers at first.
        for round in 0..=slabs {
            for &link in &links {
                (0..64).for_each(|number| {
                    assert_eq!(both.a.send(link, number, 8, Pace::Now), Sent::Gone)
                });
            }
            if round == 1 {
                while !links.iter().all(|&link| both.a.verbs().is_settled(link)) {}
            } else {
                while !links[..4].iter().all(|&link| both.a.verbs().is_settled(link)) {}
            }
            both.until(|both| both.b.reports.frames.len() == 640);
            both.b.reports.frames.clear();
            // A frame each way returns the last credits.
            links
                .iter()
                .for_each(|&link| assert_eq!(both.b.send(link, 0, 8, Pace::Now), Sent::Gone));
            both.until(|both| both.a.reports.frames.len() == links.len());
            both.a.reports.frames.clear();
        }
        let is_slab = |call: &Call| matches!(call, Call::Register { len, .. } if *len > MIB);
        assert_eq!(calls().into_iter().filter(is_slab).count(), slabs);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_flag_for_memory_windows_is_not_believed() {
    let _watchdog = watchdog();
    pretend(Pretence { refuses_windows: true, ..Pretence::default() });
    assert!(probe(&config(0)).unwrap().contains("no memory windows"));
    let mut both = Both::linked(config);
    let (source, into) = (lend(&pattern(MIB / 4, 1)), lend(&vec![0; MIB / 4]));
    calls();
    let _pins = [both.a.verbs().pin(source).unwrap(), both.b.verbs().pin(into).unwrap()];
    both.transfer(source, into);
    let (calls, bind) = (calls(), flags::IBV_ACCESS_MW_BIND.0);
    assert!(
        !calls.iter().any(|it| matches!(it, Call::Register { access, .. } if access & bind != 0))
    );
    assert_eq!(count(&calls, Call::MakePair), 0);
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn ports_that_share_a_lid_and_know_other_subnet_managers_talk() {
    let _watchdog = watchdog();
    if lacks_rig() {
        return;
    }
    pretend(Pretence { is_virtual_infiniband: true, ..Pretence::default() });
    let mut both = Both::linked(config);
    both.stream(3, 8000, Pace::Now);
    let text = both.a.verbs().describe(LINK).unwrap();
    assert!(text.contains("(InfiniBand LID 7") && text.contains("to InfiniBand LID 7"), "{text}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_device_without_shared_receive_queues_is_named() {
    let _watchdog = watchdog();
    pretend(Pretence { lacks_shared_queues: true, ..Pretence::default() });
    let error = probe(&config(0)).unwrap_err().to_string();
    assert!(error.contains("no shared receive queue") && error.contains("TCP"), "{error}");
}
