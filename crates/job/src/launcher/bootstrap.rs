//! The bootstrap without a launcher: rank 0 is a tagwire service at `MASTER_ADDR:MASTER_PORT` until
//! all have called.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroU16;
use std::time::{Duration, Instant};

use tagwire::{
    Address, Builder, Endpoint, Error, ErrorKind, Peer, RecvOptions, Result, SendOptions, Tag,
};

use super::{Roster, address_of, invalid, rank_and_size, required, timed_out, variable};

/// A [`Hello`].
const HELLO: Tag = Tag(1);
/// Every rank's address, one a line. With remote completion data, it is a refusal's text instead.
const ANSWER: Tag = Tag(2);
const REFUSED_LATE: u64 = 1;
const REFUSED_INVALID: u64 = 2;

const MAX_LINE: usize = 1024;
/// Time for rank 0's answer to travel, beyond the deadline.
const GRACE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug, PartialEq, Eq)]
struct Hello {
    rank: usize,
    size: usize,
    /// How much longer the rank will wait. Rank 0 gives up by then, so as to tell it who is absent.
    timeout: Duration,
    address: Address,
}

impl Hello {
    const VERSION: &str = "tagwire-job-1";

    fn encode(&self) -> String {
        let Self { rank, size, timeout, address } = self;
        format!("{} {rank} {size} {} {address}", Self::VERSION, timeout.as_millis())
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let words = Vec::from_iter(str::from_utf8(bytes).ok()?.split(' '));
        let [Self::VERSION, rank, size, timeout, address] = words[..] else { return None };
        let (rank, size) = (rank.parse().ok()?, size.parse().ok()?);
        let timeout = Duration::from_millis(timeout.parse().ok()?);
        (rank < size).then_some(Self { rank, size, timeout, address: address.parse().ok()? })
    }
}

struct Bootstrap<'a> {
    builder: Builder,
    host: String,
    port: u16,
    size: usize,
    own: &'a Address,
    timeout: Duration,
    deadline: Instant,
}

pub(super) fn exchange(builder: &Builder, own: &Address, timeout: Duration) -> Result<Roster> {
    let (rank, size) = rank_and_size("RANK", "WORLD_SIZE")?;
    if size == 1 {
        return Ok(Roster::new(0, vec![own.clone()]));
    }
    let host: String = required("MASTER_ADDR", "the name or IP address of rank 0's host")?;
    let bootstrap = Bootstrap {
        builder: builder.clone().stats(false),
        host: host.trim_matches(['[', ']']).to_lowercase(),
        port: port()?,
        size,
        own,
        timeout,
        deadline: Instant::now() + timeout,
    };
    Ok(Roster::new(rank, if rank == 0 { bootstrap.serve()? } else { bootstrap.join(rank)? }))
}

fn port() -> Result<u16> {
    let read = |name| required::<NonZeroU16>(name, "a free port on rank 0's host, up to 65535");
    if variable("TAGWIRE_JOB_PORT").is_some() {
        return Ok(read("TAGWIRE_JOB_PORT")?.get());
    }
    let port = read("MASTER_PORT")?.get();
    // `torchrun` listens there itself.
    let is_taken = variable("TORCHELASTIC_USE_AGENT_STORE").is_some_and(|it| it == "True");
    Ok(if is_taken { port.checked_add(1).unwrap_or(port - 1) } else { port })
}

impl Bootstrap<'_> {
    fn left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    fn serve(mut self) -> Result<Vec<Address>> {
        let mut service = self.listen()?;
        let mut callers = Vec::new();
        let gathered = self.gather(&mut service, &mut callers);
        let answer = SendOptions::tagged(ANSWER);
        let (answer, text) = match &gathered {
            Ok(all) => (answer, Vec::from_iter(all.iter().map(Address::to_string)).join("\n")),
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                (answer.data(REFUSED_LATE), error.to_string())
            }
            Err(error) => (answer.data(REFUSED_INVALID), error.to_string()),
        };
        for caller in callers {
            // The first barrier names a rank that has gone since it called.
            let _ = service.send(caller, answer.timeout(GRACE), text.as_bytes());
        }
        gathered
    }

    fn listen(&self) -> Result<Endpoint> {
        // The name may be that of a proxy or, on this host alone, of loopback. So listen everywhere,
        // unless the job is plainly a local one.
        let address = match self.host.parse::<IpAddr>() {
            Ok(ip) if ip.is_loopback() => Address::service((ip, self.port).into()),
            _ if self.host == "localhost" => format!("localhost:{}", self.port).parse()?,
            _ => format!(":{}", self.port).parse()?,
        };
        self.builder.clone().listen(address).open().map_err(|error| {
            let remedy = match error.kind() {
                ErrorKind::Busy => "give every rank a free port in TAGWIRE_JOB_PORT",
                ErrorKind::InvalidInput => "give every rank the same random TAGWIRE_KEY",
                _ => return error,
            };
            Error::new(error.kind(), format!("rank 0 cannot await the others: {error}; {remedy}"))
        })
    }

    fn gather(&mut self, service: &mut Endpoint, callers: &mut Vec<Peer>) -> Result<Vec<Address>> {
        let mut addresses = vec![None; self.size];
        addresses[0] = Some(self.own.clone());
        while callers.len() + 1 < self.size {
            let wanted = RecvOptions::tagged(HELLO).timeout(self.left());
            let (status, bytes) = service.recv_vec(wanted, MAX_LINE).map_err(|error| {
                let absent = Vec::from_iter((0..self.size).filter(|&it| addresses[it].is_none()));
                let is_late = error.kind() == ErrorKind::TimedOut;
                if is_late { timed_out(&absent, self.timeout) } else { error }
            })?;
            callers.push(status.source);
            let Some(Hello { rank, size, timeout, address }) = Hello::decode(&bytes) else {
                return Err(invalid("a caller is no rank of this version; run one tagwire on all"));
            };
            if size != self.size {
                let ours = self.size;
                return Err(invalid(format!(
                    "WORLD_SIZE is {size} on rank {rank} and {ours} on 0"
                )));
            }
            if addresses[rank].replace(address).is_some() {
                return Err(invalid(format!("two processes have RANK={rank}; give each its own")));
            }
            self.deadline = Instant::now() + self.left().min(timeout);
        }
        Ok(addresses.into_iter().flatten().collect())
    }

    fn join(self, rank: usize) -> Result<Vec<Address>> {
        let mut client = self.builder.open()?;
        let host = self.reach(&mut client)?;
        let hello =
            Hello { rank, size: self.size, timeout: self.left(), address: self.own.clone() };
        let lost = |error: Error| {
            Error::new(error.kind(), format!("rank 0 did not send the job's addresses: {error}"))
        };
        let options = SendOptions::tagged(HELLO).timeout(self.left() + GRACE);
        client.send(host, options, hello.encode().as_bytes()).map_err(lost)?;
        let wanted = RecvOptions::tagged(ANSWER).source(host).timeout(self.left() + GRACE);
        let (status, text) = client.recv_vec(wanted, self.size * MAX_LINE).map_err(lost)?;
        let text = String::from_utf8_lossy(&text);
        match status.data {
            Some(REFUSED_LATE) => Err(Error::new(ErrorKind::TimedOut, text)),
            None if text.lines().count() == self.size => {
                text.lines().enumerate().map(|(rank, line)| address_of(rank, line)).collect()
            }
            _ => Err(invalid(text)),
        }
    }

    /// Tries until the deadline, since rank 0, and even its name, may come later than this rank.
    fn reach(&self, client: &mut Endpoint) -> Result<Peer> {
        let (host, port, mut pause) = (&self.host, self.port, Duration::from_millis(5));
        loop {
            let sockets = (host.as_str(), port).to_socket_addrs();
            let mut fault = sockets.as_ref().err().map(ToString::to_string).unwrap_or_default();
            let mut sockets = Vec::from_iter(sockets.into_iter().flatten());
            sockets.sort_by_key(SocketAddr::is_ipv6);
            for socket in sockets {
                let peer = client.insert(&Address::service(socket))?;
                match client.connect(peer, self.left().max(LONGEST_PAUSE)) {
                    Ok(()) => return Ok(peer),
                    Err(error) => fault = error.to_string(),
                }
                // Waiting cannot mend a key, and only the text tells such a refusal from the others.
                if fault.contains(" key") {
                    return Err(invalid(format!("rank 0 and this differ in TAGWIRE_KEY: {fault}")));
                }
            }
            if self.left().is_zero() {
                let late = timed_out(&[0], self.timeout);
                return Err(Error::new(late.kind(), format!("{late} ({host}:{port}: {fault})")));
            }
            std::thread::sleep(pause.min(self.left()));
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hello_has_one_form() {
        let _watchdog = tagwire_testkit::watchdog();
        let (timeout, address) = (Duration::from_secs(3), "node:9".parse().unwrap());
        let hello = Hello { rank: 1, size: 2, timeout, address };
        assert_eq!(hello.encode(), "tagwire-job-1 1 2 3000 node:9");
        assert_eq!(Hello::decode(hello.encode().as_bytes()), Some(hello));
        for bad in ["", "tagwire-job-2 1 2 3 a:9", "tagwire-job-1 2 2 3 a:9", "tagwire-job-1 1 2 3"]
        {
            assert_eq!(Hello::decode(bad.as_bytes()), None, "{bad}");
        }
    }
}
