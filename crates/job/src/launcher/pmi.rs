//! Version 1 of the PMI wire protocol: lines of `key=value` words on an inherited socket.
//!
//! `tagwire run` adds two things, so that errors can name ranks. It answers `cmd=tagwire_absent`
//! by ending the barrier with `absent=RANKS`, and it ends a barrier with `ended=RANKS` by itself if
//! those have exited.

use std::io::Write;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use tagwire::{Address, Builder, Error, ErrorKind, Result};

use super::directory::{self, Directory, Item};
use super::{ANSWER_TIME, Roster, invalid, name_ranks, rank_and_size, required, timed_out};

/// The name of `tagwire run`'s store.
const OWN_LAUNCHER: &str = "tagwire-run";
const MAX_LINE: usize = 1 << 20;

pub(super) fn exchange(builder: &Builder, own: &Address, timeout: Duration) -> Result<Roster> {
    let (rank, size) = rank_and_size("PMI_RANK", "PMI_SIZE")?;
    let socket = inherited_socket(required("PMI_FD", "the launcher's socket")?)?;
    Client::new(socket, rank, timeout).exchange(size, builder, own)
}

fn inherited_socket(number: RawFd) -> Result<UnixStream> {
    let file = std::fs::metadata(format!("/proc/self/fd/{number}"));
    if !file.is_ok_and(|file| file.file_type().is_socket()) {
        return Err(invalid(format!(
            "PMI_FD={number} is not an open socket; a script between the launcher and this program \
             must pass that descriptor on"
        )));
    }
    // SAFETY: it is open, and the launcher gave it to the process for this. It is only duplicated.
    let socket = unsafe { BorrowedFd::borrow_raw(number) };
    socket.try_clone_to_owned().map(UnixStream::from).map_err(broken)
}

struct Client {
    socket: UnixStream,
    unread: Vec<u8>,
    timeout: Duration,
    rank: usize,
    /// The name of the launcher's store.
    store: String,
}

struct Answer(String);

impl Answer {
    fn field(&self, name: &str) -> Option<&str> {
        self.0.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    fn ranks(&self, name: &str) -> Option<Vec<usize>> {
        self.field(name)?.split(',').map(|rank| rank.parse().ok()).collect()
    }

    fn expect(self, command: &str) -> Result<Self> {
        if self.field("cmd") == Some(command) && self.field("rc").is_none_or(|code| code == "0") {
            return Ok(self);
        }
        let text = format!("the launcher answered `{}` where PMI has `{command}`", self.0);
        Err(Error::new(ErrorKind::Protocol, text))
    }
}

fn key(item: Item, rank: usize) -> String {
    match item {
        Item::Address => format!("tagwire-{rank}"),
        Item::Relay => format!("tagwire-relay-{rank}"),
    }
}

impl Directory for Client {
    fn publish(&mut self, items: &[(Item, String)]) -> Result<()> {
        for (item, value) in items {
            let (store, key) = (&self.store, key(*item, self.rank));
            self.ask(&format!("put kvsname={store} key={key} value={value}"), "put_result")?;
        }
        self.barrier(self.store == OWN_LAUNCHER)
    }

    fn look_up(&mut self, item: Item, ranks: &[usize]) -> Result<Vec<String>> {
        let fetch = |&rank| {
            let request = format!("get kvsname={} key={}", self.store, key(item, rank));
            Ok(self.ask(&request, "get_result")?.field("value").unwrap_or_default().into())
        };
        ranks.iter().map(fetch).collect()
    }
}

impl Client {
    fn new(socket: UnixStream, rank: usize, timeout: Duration) -> Self {
        Self { socket, unread: Vec::new(), timeout, rank, store: String::new() }
    }

    fn exchange(mut self, size: usize, builder: &Builder, own: &Address) -> Result<Roster> {
        self.ask("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        let store = self.ask("get_my_kvsname", "my_kvsname")?;
        self.store = store.field("kvsname").unwrap_or_default().into();
        let (rank, timeout) = (self.rank, self.timeout);
        let addresses = directory::trade(&mut self, (rank, size), builder, own, timeout)?;
        let leave = Box::new(move || self.ask("finalize", "finalize_ack").map(drop));
        Ok(Roster { rank, addresses, leave })
    }

    fn barrier(&mut self, names_ranks: bool) -> Result<()> {
        self.say("barrier_in")?;
        let mut answer = self.hear(self.timeout)?;
        if answer.is_none() && names_ranks {
            self.say("tagwire_absent")?;
            answer = self.hear(ANSWER_TIME)?;
        }
        let answer = answer.ok_or_else(|| timed_out(&[], self.timeout))?;
        if let Some(absent) = answer.ranks("absent") {
            return Err(timed_out(&absent, self.timeout));
        }
        if let Some(ended) = answer.ranks("ended") {
            let text = format!("{} ended without joining the job", name_ranks(&ended));
            return Err(Error::new(ErrorKind::PeerFailed, text));
        }
        answer.expect("barrier_out").map(drop)
    }

    fn ask(&mut self, request: &str, expected: &str) -> Result<Answer> {
        self.say(request)?;
        let limit = self.timeout.max(ANSWER_TIME);
        let silent = || {
            let text = format!("the launcher did not send PMI's `{expected}` within {limit:?}");
            Error::new(ErrorKind::TimedOut, text)
        };
        self.hear(limit)?.ok_or_else(silent)?.expect(expected)
    }

    fn say(&self, request: &str) -> Result<()> {
        (&self.socket).write_all(format!("cmd={request}\n").as_bytes()).map_err(broken)
    }

    /// The next line, or `None` if the time runs out.
    fn hear(&mut self, limit: Duration) -> Result<Option<Answer>> {
        let deadline = Instant::now() + limit;
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let line = Vec::from_iter(self.unread.drain(..=end));
                return Ok(Some(Answer(String::from_utf8_lossy(&line).trim().into())));
            }
            if self.unread.len() > MAX_LINE {
                return Err(broken("its answer has no end"));
            }
            let left = deadline.saturating_duration_since(Instant::now()).try_into().ok();
            let mut chunk = [0; 4096];
            let read = match poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], left.as_ref()) {
                Ok(0) => return Ok(None),
                ready => ready.and_then(|_| recv(&self.socket, &mut chunk, RecvFlags::DONTWAIT)),
            };
            match read {
                Ok((0, _)) => return Err(broken("it hung up")),
                Ok((len, _)) => self.unread.extend(&chunk[..len]),
                Err(Errno::INTR | Errno::AGAIN) => {}
                Err(error) => return Err(broken(error)),
            }
        }
    }
}

fn broken(cause: impl std::fmt::Display) -> Error {
    let text = format!("cannot talk to the launcher on PMI_FD: {cause}; see its own output");
    Error::new(ErrorKind::System, text)
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    const GREETINGS: &str =
        "cmd=response_to_init rc=0\ncmd=my_kvsname kvsname=s\ncmd=put_result rc=0 msg=ok\n";

    /// Joins as rank 1 of 2 against recorded answers, and returns what the client said too.
    fn replay(answers: &str, hangs_up: bool) -> (Result<Vec<Address>>, String) {
        let (socket, mut launcher) = UnixStream::pair().unwrap();
        launcher.write_all(answers.as_bytes()).unwrap();
        if hangs_up {
            launcher.shutdown(std::net::Shutdown::Write).unwrap();
        }
        let client = Client::new(socket, 1, Duration::from_millis(10));
        let roster = client.exchange(2, &Builder::new(), &"b:2".parse().unwrap());
        let addresses = roster.and_then(|it| (it.leave)().map(|()| it.addresses));
        let mut said = String::new();
        let _reset_if_unread = launcher.read_to_string(&mut said);
        (addresses, said)
    }

    #[test]
    fn the_conversation_is_plain_pmi() {
        let _watchdog = tagwire_testkit::watchdog();
        let rest = "cmd=barrier_out\ncmd=get_result rc=0 value=a:1\ncmd=get_result value=b:2\n";
        let (addresses, said) = replay(&format!("{GREETINGS}{rest}cmd=finalize_ack\n"), true);
        assert_eq!(addresses.unwrap(), ["a:1".parse().unwrap(), "b:2".parse().unwrap()]);
        assert_eq!(
            said,
            "cmd=init pmi_version=1 pmi_subversion=1\ncmd=get_my_kvsname\n\
             cmd=put kvsname=s key=tagwire-1 value=b:2\ncmd=barrier_in\n\
             cmd=get kvsname=s key=tagwire-0\ncmd=get kvsname=s key=tagwire-1\ncmd=finalize\n"
        );
    }

    #[test]
    fn a_faulty_or_silent_launcher_gives_an_error() {
        let _watchdog = tagwire_testkit::watchdog();
        for (rest, hangs_up, kind) in [
            ("", true, ErrorKind::System),
            ("", false, ErrorKind::TimedOut),
            ("junk\n", true, ErrorKind::Protocol),
            ("cmd=barrier_out rc=-1\n", true, ErrorKind::Protocol),
            ("cmd=barrier_out\ncmd=get_result rc=-1 value=a:1\n", true, ErrorKind::Protocol),
            ("cmd=barrier_out\ncmd=get_result rc=0\ncmd=get_result\n", true, ErrorKind::Protocol),
        ] {
            let (outcome, said) = replay(&format!("{GREETINGS}{rest}"), hangs_up);
            assert_eq!(outcome.unwrap_err().kind(), kind, "{rest}");
            assert!(!said.contains("tagwire_absent"), "only `tagwire run` knows that");
        }
    }
}
