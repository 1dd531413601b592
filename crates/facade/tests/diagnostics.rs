//! What the diagnostics say about real processes.

use std::fmt::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tagwire::diagnostics::{interfaces, settings, unknown_settings};
use tagwire::{
    Address, Builder, Endpoint, ErrorKind, Peer, RecvOptions, SendOptions, Tag, TransportKind,
};
use tagwire_testkit::{Rank, Ranks, watchdog};
use tracing::{Event, Metadata, Subscriber, span};

fn meet(rank: &mut Rank, builder: Builder) -> (Endpoint, Peer) {
    let mut endpoint = builder.interfaces("127.0.0.1").open().unwrap();
    let addresses = rank.all_gather(&endpoint.address().unwrap().to_bytes());
    let other = Address::from_bytes(&addresses[1 - rank.index()]).unwrap();
    let peer = endpoint.insert(&other).unwrap();
    (endpoint, peer)
}

#[track_caller]
fn has(text: &str, part: &str) {
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}

#[test]
fn a_peer_shows_its_transport_the_reason_and_its_counters() {
    let _watchdog = watchdog();
    for (allowed, expected) in [("all", TransportKind::Shm), ("tcp", TransportKind::Tcp)] {
        Ranks::new(2).env(1, "TAGWIRE_TRANSPORTS", allowed).run(|rank| {
            let (mut endpoint, peer) = meet(rank, Builder::new());
            assert_eq!(endpoint.peer_info(peer).unwrap().to_string(), "not connected");
            rank.barrier();
            let lengths = if rank.index() == 0 { [10, 300] } else { [300, 10] };
            for _ in 0..3 {
                endpoint.send(peer, Tag(1), &vec![0u8; lengths[0]]).unwrap();
                endpoint.recv_vec(Tag(1), 1000).unwrap();
                rank.barrier_with(|| endpoint.progress());
            }
            let info = endpoint.peer_info(peer).unwrap();
            assert_eq!(info.transport, Some(expected));
            assert_eq!(endpoint.traffic().unwrap(), [(expected, info.traffic)]);
            let [sent, received] = lengths.map(|len| 3 * len);
            let counts = format!("sent 3 messages {sent} bytes, received 3 messages {received} ");
            has(&info.to_string(), &counts);
            let passed_over = Vec::from_iter(info.passed_over.iter().map(|it| it.0.name()));
            if expected == TransportKind::Tcp {
                assert_eq!(passed_over, ["shm", "psm2", "psm", "verbs"]);
                let who = if rank.index() == 0 { "peer" } else { "this end" };
                has(&info.passed_over[0].1, who);
                has(&format!("{info:#}"), "\n  not shm: ");
            } else {
                assert!(passed_over.is_empty(), "{passed_over:?}");
            }

            // The totals outlast the link.
            rank.barrier();
            if rank.index() == 0 {
                endpoint.recv::<u8>((peer, Tag(2)), &mut []).unwrap_err();
                has(&endpoint.peer_info(peer).unwrap().to_string(), "lost (");
                assert_eq!(endpoint.traffic().unwrap(), [(expected, info.traffic)]);
            }
        });
    }
}

#[test]
fn the_report_says_what_each_operation_waits_for() {
    let _watchdog = watchdog();
    const LARGE: usize = 4 << 20;
    for transport in [TransportKind::Shm, TransportKind::Tcp] {
        Ranks::new(2).run(|rank| {
            let (mut endpoint, peer) = meet(rank, Builder::new().transports(transport));
            if rank.index() == 1 {
                rank.barrier();
                while endpoint.pending().len() < 3 {
                    endpoint.progress();
                    std::thread::yield_now();
                }
                let report = endpoint.report().unwrap();
                has(&report, "Unexpected message, peer 0, tag 0x1, 5 bytes: waits for a matching");
                has(&report, "tag 0x2, 4194304 bytes: waits for a matching receive, with its data");
                has(&report, "peer 0, private tag 0x3, 1 bytes");
                has(&report, "held for peers: 3 envelopes");
                has(&report, &format!("peer 0: {transport}"));
                return rank.barrier_with(|| endpoint.progress());
            }
            endpoint.post_send(peer, Tag(1), b"small".to_vec()).unwrap();
            endpoint.post_send(peer, Tag(2), vec![0u8; LARGE]).unwrap();
            has(&endpoint.report().unwrap(), "tag 0x1, 5 bytes: waits for the connection");
            rank.barrier();
            endpoint.send(peer, SendOptions::private(Tag(3)), &[0u8]).unwrap();
            endpoint.post_recv((peer, Tag(4)), vec![0u8; 8]).unwrap();
            let counter = endpoint.open_counter();
            let triggered = SendOptions::tagged(Tag(5)).after(counter, 1);
            endpoint.post_send(peer, triggered, vec![0u8; 8]).unwrap();

            let report = endpoint.report().unwrap();
            has(&report, "pending: 3\n");
            has(&report, "Send, peer 0, tag 0x2, 4194304 bytes: waits for the peer to post a");
            has(&report, "Recv, peer 0, tag 0x4, 8 bytes: waits for a matching message");
            has(&report, "tag 0x5, 8 bytes: waits for its counter");
            assert!(!report.contains("tw-"), "an address is a secret: {report}");

            (0..100).for_each(|_| _ = endpoint.post_recv(Tag(6), vec![0u8; 8]).unwrap());
            has(&endpoint.report().unwrap(), "\n  and 71 more\n");
            rank.barrier_with(|| endpoint.progress());
            endpoint.abort(peer).unwrap();
        });
    }
}

#[test]
fn a_long_wait_is_reported_once_and_goes_on() {
    let _watchdog = watchdog();
    let log = std::env::temp_dir().join(format!("tagwire-stall-{}", std::process::id()));
    let ranks = Ranks::new(1).env_all("TAGWIRE_STALL_REPORT", "50ms").env_all("LOG", &log);
    ranks.wrap(0, &["sh", "-c", r#"exec "$@" 2>"$LOG""#, "sh"]).run(|_| {
        let wanted = RecvOptions::tagged(Tag(9)).timeout(Duration::from_secs(2));
        let error = Endpoint::open().unwrap().recv(wanted, &mut [0u8; 4]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
    });
    if !tagwire_testkit::replaying() {
        let text = std::fs::read_to_string(&log).unwrap();
        std::fs::remove_file(log).unwrap();
        assert_eq!(text.matches("has waited 50ms in one call").count(), 1, "{text}");
        has(&text, "Recv, any peer, tag 0x9, 4 bytes: waits for a matching message");
    }
}

/// Writes each event as a line.
struct Log(Arc<Mutex<String>>);

impl Subscriber for Log {
    fn event(&self, event: &Event<'_>) {
        let mut log = self.0.lock().unwrap();
        write!(log, "\n{}", event.metadata().level()).unwrap();
        event.record(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            write!(log, " {field}={value:?}").unwrap();
        });
    }
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn connections_are_traced_and_messages_are_not() {
    let _watchdog = watchdog();
    Ranks::new(2).may_die(1).run(|rank| {
        let log = Arc::new(Mutex::new(String::new()));
        tracing::subscriber::set_global_default(Log(Arc::clone(&log))).unwrap();
        let take = || std::mem::take(&mut *log.lock().unwrap());
        let (mut endpoint, peer) = meet(rank, Builder::new());
        let mut trade = || {
            endpoint.send(peer, Tag(1), &[0u8; 100]).unwrap();
            endpoint.recv(Tag(1), &mut [0u8; 100]).unwrap();
        };
        // By then a second, crossing call has been turned away.
        (0..100).for_each(|_| trade());
        has(&take(), "DEBUG message=connected peer=peer 0 transport=shm");
        (0..1000).for_each(|_| trade());
        let events = take();
        assert!(events.lines().count() < 10, "{events}");
        rank.barrier();
        if rank.index() == 1 {
            rank.die();
        }
        endpoint.recv::<u8>((peer, Tag(2)), &mut []).unwrap_err();
        has(&take(), "WARN message=link failed");
    });
}

#[test]
fn settings_show_their_values_and_faults_but_no_key() {
    let _watchdog = watchdog();
    let ranks = Ranks::new(1).env_all("TAGWIRE_KEY", "hush").env_all("TAGWIRE_BUDGET", "lots");
    ranks.env_all("TAGWIRE_WAIT", " Poll ").env_all("TAGWIRE_TRANSPORT", "tcp").run(|_| {
        let all = settings();
        let of = |name| all.iter().find(|it| it.name == name).unwrap();
        assert_eq!(
            (of("TAGWIRE_WAIT").value.as_deref(), &of("TAGWIRE_WAIT").fault),
            (Some("Poll"), &None)
        );
        assert_eq!(of("TAGWIRE_BUDGET").fault, Endpoint::open().err());
        has(&format!("{all:?}"), "TAGWIRE_BUDGET=lots: expected a size");
        assert!(!format!("{all:?}").contains("hush"));
        has(&unknown_settings().concat(), "did you mean TAGWIRE_TRANSPORTS?");
    });
}

#[test]
fn the_advertised_interface_comes_first() {
    let _watchdog = watchdog();
    Ranks::new(1).env_all("TAGWIRE_INTERFACES", "127.0.0.1").run(|_| {
        let all = interfaces().unwrap();
        assert!(all[0].name == "lo" && all[0].is_advertised, "{all:?}");
        assert!(all[1..].iter().all(|it| !it.is_advertised), "{all:?}");
    });
}
