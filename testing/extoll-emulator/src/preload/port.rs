//! A process's end of an open port.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use crate::give_up;
use crate::interface::{
    FILE_BYTES, PAGE, Pages, QUIRKS, Quirks, REFUSED, REQUEST_PAGES, Request, SOCKET_VARIABLE,
    STATE_AT, read_words, request,
};

/// The request page for translated addresses in the first traffic class.
pub(crate) const DEFAULT_PAGE: usize = 16;
/// librma waits for the device when 255 commands are not yet accepted.
const MOST_WAITING: usize = 64;

static OPEN: Mutex<Vec<(RawFd, Arc<Mutex<Port>>)>> = Mutex::new(Vec::new());

#[derive(Debug)]
pub(crate) struct Port {
    socket: UnixStream,
    pages: Pages,
    pub(crate) node: u64,
    pub(crate) vpid: u64,
    unsent: Vec<u8>,
    waiting: usize,
}

impl Port {
    /// Makes `file` the pages of a new port.
    pub(crate) fn open(file: &File) -> io::Result<()> {
        file.set_len(FILE_BYTES as u64)?;
        let name = std::env::var(SOCKET_VARIABLE).map_err(io::Error::other)?;
        let socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
        let pages = Pages::map(file)?;
        let mut port = Self { socket, pages, node: 0, vpid: 0, unsent: Vec::new(), waiting: 0 };
        let arguments = [&[file.as_raw_fd() as u64][..], &quirks()].concat();
        let id = port.ask(request::OPEN, &arguments).ok_or(io::ErrorKind::ResourceBusy)?;
        (port.node, port.vpid) = (id >> 16, id & 0xffff);
        OPEN.lock().unwrap().push((file.as_raw_fd(), Arc::new(Mutex::new(port))));
        Ok(())
    }

    pub(crate) fn with<R>(file: RawFd, act: impl FnOnce(&mut Self) -> R) -> Option<R> {
        let port = OPEN.lock().unwrap().iter().rfind(|it| it.0 == file)?.1.clone();
        Some(act(&mut port.lock().unwrap()))
    }

    /// Afterwards the device no longer touches this process for the port.
    pub(crate) fn close(file: RawFd) {
        Self::with(file, |port| port.ask(request::CLOSE, &[]));
        OPEN.lock().unwrap().retain(|it| it.0 != file);
    }

    pub(crate) fn ask(&mut self, kind: u64, arguments: &[u64]) -> Option<u64> {
        self.note(kind, arguments);
        self.socket.write_all(&self.unsent).ok()?;
        self.unsent.clear();
        let [answer] = read_words(&mut self.socket).ok()?;
        (answer != REFUSED).then_some(answer)
    }

    fn note(&mut self, kind: u64, arguments: &[u64]) {
        let mut words: Request = [kind, 0, 0, 0, 0, 0, 0, 0];
        words[1..=arguments.len()].copy_from_slice(arguments);
        self.unsent.extend_from_slice(words.map(u64::to_le_bytes).as_flattened());
    }

    /// Takes the command that has just been stored in a request page.
    pub(crate) fn take_command(&mut self) {
        let word = |page, index: usize| self.pages.word(page * PAGE + 8 * index);
        let page = (0..REQUEST_PAGES).find(|page| word(*page, 0).load(Relaxed) != 0);
        if page != Some(DEFAULT_PAGE) {
            give_up(format_args!("a post used the request page {page:?}, which is not emulated"));
        }
        let command = [0, 1, 2].map(|index| word(DEFAULT_PAGE, index).swap(0, Relaxed));
        self.note(request::POST, &command);
        self.waiting += 1;
        if self.waiting == MOST_WAITING {
            self.commit();
        }
    }

    /// An adapter may refuse any command until its process drains the replay buffer. This one
    /// always waits for that.
    pub(crate) fn commit(&mut self) {
        if self.waiting > 0 {
            self.ask(request::COMMIT, &[]).unwrap_or_else(|| give_up("the device is gone"));
            let (state, count) = (self.pages.word(STATE_AT), std::mem::take(&mut self.waiting));
            state.store((state.load(Relaxed) + count as u64) & 0xff, Relaxed);
        }
    }
}

fn quirks() -> Quirks {
    let (mut quirks, list) = (Quirks::default(), std::env::var("EXTOLL_EMULATOR"));
    for item in list.unwrap_or_default().split([',', ' ']).filter(|item| !item.is_empty()) {
        let parsed = item.split_once('=').and_then(|(name, value)| {
            QUIRKS.iter().position(|it| it.eq_ignore_ascii_case(name)).zip(value.parse().ok())
        });
        let (index, value) = parsed.unwrap_or_else(|| {
            give_up(format_args!("EXTOLL_EMULATOR has `{item}`; write NAME=NUMBER with {QUIRKS:?}"))
        });
        quirks[index] = value;
    }
    quirks
}
