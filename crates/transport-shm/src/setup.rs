//! A link before it starts.

use rustix::net::AddressFamily;
use rustix::net::sockopt::socket_domain;
use rustix::process::{PidfdFlags, geteuid, getpid, pidfd_open};
use tagwire_transport::{Descriptor, Greeting, LinkId, SetupError, Watcher};

use crate::bell::Ringer;
use crate::cma::{Cma, Cookie, credentials};
use crate::greeting::Hello;
use crate::layout::Features;
use crate::link::{Link, Wire};
use crate::peer::Peer;
use crate::segment::{BellPage, Inbox, Outbox};

/// A link that has greeted.
#[derive(Debug)]
pub(crate) struct Greeted {
    inbox: Inbox,
    allows_cma: bool,
    pid_namespace: u64,
    /// The process that made the other end of the lifeline, or 0 if it is not visible from here.
    socket_pid: i32,
}

/// A link that has accepted the peer's greeting.
#[derive(Debug)]
pub(crate) struct Joined {
    inbox: Inbox,
    outbox: Outbox,
    bell: Ringer,
    pid: i32,
    pidfd: Option<Descriptor>,
    cma: Cma,
}

impl Greeted {
    pub(crate) fn new(
        id: LinkId,
        lifeline: &Descriptor,
        bell: &Descriptor,
        cookie: Option<&Cookie>,
    ) -> Result<(Self, Greeting), SetupError> {
        let socket_pid = same_user(lifeline)?;
        let (inbox, file) = Inbox::create()?;
        let bell = rustix::io::fcntl_dupfd_cloexec(bell, 0)
            .map_err(|error| SetupError::system("share the doorbell", error))?;
        let mut descriptors = vec![file, Descriptor::new(bell)];
        // Our own pidfd is right in any namespace, and whichever process made the socket.
        descriptors.extend(pidfd_open(getpid(), PidfdFlags::empty()).map(Descriptor::new));

        Features::announce(inbox.control(), cookie.is_some_and(Cookie::is_guard));
        let pid_namespace = rustix::fs::stat("/proc/self/ns/pid").map_or(0, |file| file.st_ino);
        let hello = Hello {
            bit: id.0,
            pid: getpid().as_raw_pid(),
            pid_namespace,
            cookie_address: cookie.map_or(0, Cookie::address),
            cookie: cookie.map_or(0, Cookie::value),
        };
        let greeting = Greeting { bytes: hello.encode(), descriptors };
        Ok((Self { inbox, allows_cma: cookie.is_some(), pid_namespace, socket_pid }, greeting))
    }

    pub(crate) fn join(self, theirs: Greeting) -> Result<Joined, SetupError> {
        let hello = Hello::decode(&theirs.bytes)?;
        let count = theirs.descriptors.len();
        let mut files = theirs.descriptors.into_iter();
        let (Some(outbox), Some(bell), pidfd, None) =
            (files.next(), files.next(), files.next(), files.next())
        else {
            return Err(SetupError::new(format!(
                "the peer's shared-memory greeting brought {count} descriptors instead of 2 or 3; \
                 if some were dropped, raise the descriptor limit with `ulimit -n`"
            )));
        };
        let (outbox, bell) = (Outbox::open(&outbox)?, BellPage::open(&bell)?);
        let same_namespace = self.pid_namespace != 0 && self.pid_namespace == hello.pid_namespace;
        let pid = if same_namespace { hello.pid } else { self.socket_pid };
        let features = Features::of_peer(outbox.control());
        let cma = Cma::new(self.allows_cma, pid, &hello, features, self.inbox.control());
        let bell = Ringer::new(bell, hello.bit as usize);
        Ok(Joined { inbox: self.inbox, outbox, bell, pid, pidfd, cma })
    }
}

impl Joined {
    pub(crate) fn start(
        self,
        id: LinkId,
        lifeline: Descriptor,
        watcher: &Watcher,
    ) -> Result<Link, SetupError> {
        let peer = Peer::watch(lifeline, (self.pid, self.pidfd), watcher, id.0.into())?;
        let Self { inbox, outbox, bell, cma, .. } = self;
        Ok(Link::new(Wire { inbox, outbox, bell, peer }, cma))
    }
}

/// Checks that the lifeline leads to a local process of this user, and returns its pid.
fn same_user(lifeline: &Descriptor) -> Result<i32, SetupError> {
    if socket_domain(lifeline) != Ok(AddressFamily::UNIX) {
        return Err(SetupError::new("shared memory needs a peer on this host's Unix socket"));
    }
    let peer = credentials(lifeline).map_err(|e| SetupError::system("identify the peer", e))?;
    let ours = geteuid().as_raw();
    if peer.uid != ours {
        return Err(SetupError::new(format!(
            "shared memory is for one user only, and the peer runs as user {} but this process \
             as user {ours}",
            peer.uid
        )));
    }
    Ok(peer.pid)
}
