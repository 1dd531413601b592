//! Streams of messages between two hosts that are milliseconds apart, against a plain TCP stream.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_lite::future::block_on;
use tagwire::{Buffer, Builder, Error, Peer, SharedEndpoint};
use tagwire_testkit::TestHosts;

use crate::link::{CONTROL, DATA, Link};
use crate::partner::{Channel, Partner};
use crate::row::{Row, number};
use crate::sampler::median;

/// One is just above a power of two, which costs the most credit.
const SIZES: [(usize, &str); 4] =
    [(4 << 10, "4 KiB"), (65 << 10, "65 KiB"), (1 << 20, "1 MiB"), (4 << 20, "4 MiB")];
const STYLES: [&str; 3] = ["blocking", "posted", "futures"];
/// How many operations each end keeps posted.
const POSTED: usize = 8;
const PLAIN_WRITE: usize = 1 << 20;
/// The delay is a busy process, whose pace varies by a fifth from one sample to the next.
const ROUNDS: usize = 7;
const SAMPLE: Duration = Duration::from_millis(300);
const LEAST_BYTES: usize = 16 << 20;

pub(super) fn measure(round_trip: Duration) -> Result<Vec<Row>> {
    let Some(hosts) = TestHosts::new(2).and_then(|hosts| hosts.delayed(1, round_trip)) else {
        let needs = "it needs root, iproute2, vde-switch and vde-wirefilter";
        return Ok(vec![Row::skipped("streams between two hosts", needs.into())]);
    };
    let mut pair = Pair::on(&hosts)?;
    let trips = (0..21).map(|_| pair.seconds("plain", 8, 1)).collect::<Result<Vec<_>>>()?;
    let mut rows = vec![Row::new("round trip of a plain socket", median(trips) * 1e3, "ms")];
    for style in ["plain"].into_iter().chain(STYLES) {
        pair.rate(style, PLAIN_WRITE, LEAST_BYTES)?;
    }
    let bytes = pair.rate("plain", PLAIN_WRITE, LEAST_BYTES)? * SAMPLE.as_secs_f64();
    let bytes = (bytes as usize).next_multiple_of(4 << 20).max(LEAST_BYTES);

    for (len, size) in SIZES {
        let mut rounds = Vec::new();
        for round in 0..ROUNDS {
            let mut rates = [0.0; STYLES.len() + 1];
            for side in (0..=STYLES.len()).map(|step| (step + round) % (STYLES.len() + 1)) {
                let (style, len) = STYLES.get(side).map_or(("plain", PLAIN_WRITE), |&it| (it, len));
                rates[side] = pair.rate(style, len, bytes)?;
            }
            rounds.push(rates);
        }
        let speed = |side: usize| number(median(rounds.iter().map(|it| it[side])) / 1e6);
        for (side, style) in STYLES.into_iter().enumerate() {
            let ratio = median(rounds.iter().map(|it| it[side] / it[STYLES.len()]));
            let row = Row::new(format!("{size}, {style}, against a plain stream"), ratio, "x");
            let speeds = format!("{} MB/s against {}", speed(side), speed(STYLES.len()));
            rows.push(row.at_least(0.9).note(speeds));
        }
    }
    Ok(rows)
}

struct Pair {
    sender: Partner,
    receiver: Partner,
}

impl Pair {
    fn on(hosts: &TestHosts) -> Result<Self> {
        let start = |host| {
            let mut command = crate::with_defaults(hosts.command(host, std::env::current_exe()?));
            command.arg("--serve");
            Partner::run(command)
        };
        let (mut sender, mut receiver) = (start(0)?, start(1)?);
        receiver.order(format_args!("far-receiver {}", hosts.address(1)))?;
        sender.order("far-sender")?;
        for _ in 0..3 {
            sender.channel.say(receiver.channel.hear()?)?;
        }
        Ok(Self { sender, receiver })
    }

    /// From the first send until the sender has heard that all has come.
    fn seconds(&mut self, style: &str, len: usize, count: usize) -> Result<f64> {
        self.receiver.order(format_args!("{style} {len} {count}"))?;
        self.sender.order(format_args!("{style} {len} {count}"))?;
        self.receiver.channel.hear()?;
        Ok(self.sender.channel.hear()?.parse()?)
    }

    /// Bytes a second.
    fn rate(&mut self, style: &str, len: usize, bytes: usize) -> Result<f64> {
        let count = bytes / len;
        Ok((count * len) as f64 / self.seconds(style, len, count)?)
    }
}

/// One host's end of each kind of connection.
struct End {
    sends: bool,
    socket: TcpStream,
    link: Link,
    shared: (SharedEndpoint, Peer),
}

pub(crate) fn receive(channel: &mut Channel, ip: Ipv4Addr) -> Result<()> {
    let listener = TcpListener::bind((ip, 0))?;
    channel.say(listener.local_addr()?)?;
    let mut endpoints = [Builder::new().open()?, Builder::new().open()?];
    endpoints.iter_mut().try_for_each(|it| channel.say(it.address()?))?;
    let links = endpoints.map(|mut endpoint| {
        let peer = endpoint.recv::<u8>(CONTROL, &mut [])?.source;
        endpoint.send::<u8>(peer, CONTROL, &[])?;
        Ok(Link::new(endpoint, peer))
    });
    End::new(false, listener.accept()?.0, links)?.follow(channel)
}

pub(crate) fn send(channel: &mut Channel) -> Result<()> {
    let socket = TcpStream::connect(channel.hear()?)?;
    let links = [(); 2].map(|()| Link::call_with(&Builder::new(), &channel.hear()?.parse()?));
    End::new(true, socket, links)?.follow(channel)
}

impl End {
    fn new(sends: bool, socket: TcpStream, [link, other]: [Result<Link>; 2]) -> Result<Self> {
        let Link { endpoint, peer, .. } = other?;
        Ok(Self { sends, socket, link: link?, shared: (SharedEndpoint::new(endpoint)?, peer) })
    }

    fn follow(mut self, channel: &mut Channel) -> Result<()> {
        while let Ok(order) = channel.hear() {
            let [style, len, count] = Vec::from_iter(order.split(' '))[..] else {
                bail!("unknown order `{order}`");
            };
            let (len, count): (usize, usize) = (len.parse()?, count.parse()?);
            let mut buffers = vec![vec![1u8; len]; if style == "posted" { POSTED } else { 1 }];
            channel.say("")?;
            let start = Instant::now();
            match style {
                "plain" => self.plain(&mut buffers[0], count)?,
                "blocking" => self.blocking(&mut buffers[0], count)?,
                "posted" => self.posted(buffers, count)?,
                _ => block_on(self.futures(buffers.remove(0).into(), count))?,
            }
            if self.sends {
                self.socket.read_exact(&mut [0])?;
            } else {
                self.socket.write_all(&[0])?;
            }
            channel.say(start.elapsed().as_secs_f64())?;
        }
        Ok(())
    }

    fn plain(&mut self, buffer: &mut [u8], count: usize) -> Result<()> {
        let Self { sends, socket, .. } = self;
        let step = |_| if *sends { socket.write_all(buffer) } else { socket.read_exact(buffer) };
        Ok((0..count).try_for_each(step)?)
    }

    fn blocking(&mut self, buffer: &mut [u8], count: usize) -> Result<()> {
        let Link { endpoint, peer, .. } = &mut self.link;
        for serial in 0..count {
            if self.sends {
                stamp(buffer, serial);
                endpoint.send(*peer, DATA, buffer)?;
            } else {
                endpoint.recv(DATA, buffer)?;
                ensure!(buffer.ends_with(&serial.to_le_bytes()), "message {serial} came wrong");
            }
        }
        Ok(())
    }

    fn posted(&mut self, buffers: Vec<Vec<u8>>, count: usize) -> Result<()> {
        let Link { endpoint, peer, .. } = &mut self.link;
        let (len, mut free) =
            (buffers[0].len(), Vec::from_iter(buffers.into_iter().map(Buffer::from)));
        let mut unposted = count;
        for _ in 0..count {
            while unposted > 0
                && let Some(buffer) = free.pop()
            {
                unposted -= 1;
                if self.sends {
                    endpoint.post_send(*peer, DATA, buffer)?;
                } else {
                    endpoint.post_recv(DATA, buffer)?;
                }
            }
            let mut done = endpoint.wait(None)?.ok()?;
            ensure!(done.len() == len, "a message came short");
            free.push(done.take_buffer().context("no buffer came back")?);
        }
        Ok(())
    }

    async fn futures(&mut self, mut buffer: Buffer, count: usize) -> Result<()> {
        let (endpoint, peer) = &self.shared;
        for _ in 0..count {
            buffer = match self.sends {
                true => endpoint.send_async(*peer, DATA, buffer).await.map_err(Error::from)?,
                false => endpoint.recv_async(DATA, buffer).await.map_err(Error::from)?.1,
            };
        }
        Ok(())
    }
}

fn stamp(buffer: &mut [u8], serial: usize) {
    let at = buffer.len() - size_of::<usize>();
    buffer[at..].copy_from_slice(&serial.to_le_bytes());
}
