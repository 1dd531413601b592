//! `extoll-emulator [--librma PATH] COMMAND...` runs a command on an emulated EXTOLL fabric.

mod commands;
mod fabric;
#[allow(unsafe_code)]
#[path = "../interface.rs"]
mod interface;
#[allow(unsafe_code)]
mod process;

use std::io::{self, BufReader, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs, thread};

use self::fabric::{PortId, fabric};
use self::interface::{LIBRARY_VARIABLE, REFUSED, Request, SOCKET_VARIABLE, read_words, request};
use self::process::Process;

const USAGE: &str = "usage: extoll-emulator [--librma PATH] COMMAND...";

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("extoll-emulator: {error}");
        ExitCode::from(125)
    })
}

fn run() -> io::Result<ExitCode> {
    let mut words = env::args_os().skip(1).peekable();
    let mut next = |flag: &str| words.next_if(|it| flag.is_empty() || it == flag);
    let librma = next("--librma").and_then(|_| next(""));
    let mut command = Command::new(next("").ok_or_else(|| io::Error::other(USAGE))?);
    command.args(words).env_remove(LIBRARY_VARIABLE);
    if let Some(path) = librma {
        command.env(LIBRARY_VARIABLE, fs::canonicalize(&path).map_err(about(path.as_ref()))?);
    }

    let name = format!("extoll-emulator-{}", std::process::id());
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|it| drop(thread::spawn(|| serve(it))));
    });

    // Programs find the preloaded library under librma's name too.
    let preload = env::current_exe()?.with_file_name("libextoll_preload.so");
    fs::metadata(&preload).map_err(about(&preload))?;
    let folder = env::temp_dir().join(&name);
    fs::create_dir(&folder).map_err(about(&folder))?;
    std::os::unix::fs::symlink(&preload, folder.join("librma2.so.2"))?;
    let others = env::var_os("LD_LIBRARY_PATH");
    let search = [folder.clone()].into_iter().chain(others.iter().flat_map(env::split_paths));
    command.env("LD_LIBRARY_PATH", env::join_paths(search).map_err(io::Error::other)?);
    let status = command.env("LD_PRELOAD", preload).env(SOCKET_VARIABLE, name).status();
    fs::remove_dir_all(folder)?;
    let status = status.map_err(about(command.get_program().as_ref()))?;
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    fabric().verdict().map(|()| ExitCode::from(code.unwrap_or(1) as u8))
}

fn about(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::other(format!("{}: {error}", path.display()))
}

/// Serves one port, until its process closes it or dies.
fn serve(socket: UnixStream) -> io::Result<()> {
    let mut requests = BufReader::new(&socket);
    let [_, file, quirks @ ..]: Request = read_words(&mut requests)?;
    let opened = fabric().open(Process::behind(&socket)?, file, quirks);
    let port = opened?;
    let served = serve_open(port, &mut requests, &socket);
    fabric().close(port);
    served.and_then(|()| (&socket).write_all(&[0; 8]))
}

fn serve_open(port: PortId, requests: &mut impl io::Read, mut out: &UnixStream) -> io::Result<()> {
    let (mut answer, mut gets) = (u64::from(port.node) << 16 | u64::from(port.vpid), Vec::new());
    loop {
        out.write_all(&answer.to_le_bytes())?;
        // After the answer, so that they race with whatever the process does next.
        gets.drain(..).for_each(commands::Get::run);
        answer = loop {
            let [kind, a, b, c, ..]: Request = read_words(requests)?;
            match kind {
                request::POST => gets.extend(commands::accept(port, [a, b, c])),
                request::COMMIT => break 0,
                request::REGISTER => break fabric().register(port, a, b).unwrap_or(REFUSED),
                request::UNREGISTER => break fabric().unregister(port, a).map_or(REFUSED, |()| 0),
                _ => return Ok(()),
            }
        };
    }
}
