//! The suite that every transport passes, over both versions of IP.

mod common;

use std::net::{IpAddr, TcpListener};

use tagwire_transport::conformance::{Case, End};
use tagwire_transport_tcp::{Config, Tcp};

fn run(loopback: IpAddr, case: Case<Tcp>) {
    let _watchdog = tagwire_testkit::watchdog();
    if let Err(error) = TcpListener::bind((loopback, 0)) {
        return tagwire_testkit::skip(format_args!("cannot listen on {loopback}: {error}"));
    }
    tagwire_testkit::Ranks::new(2).may_die(1).run(|rank| {
        let (side, node) = (rank.index(), common::node(Config::default()));
        let control = rank.stream_to(1 - side);
        case(End::new(side, node, control, || common::socket(rank, loopback).into()));
    });
}

mod ipv4 {
    tagwire_transport::conformance_tests!(|case| super::run([127, 0, 0, 1].into(), case));
}

mod ipv6 {
    use std::net::Ipv6Addr;

    tagwire_transport::conformance_tests!(|case| super::run(Ipv6Addr::LOCALHOST.into(), case));
}
