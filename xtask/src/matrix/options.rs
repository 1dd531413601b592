//! The command line of `cargo xtask matrix`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use super::place::Pair;
use super::suites::Transport;

const TWO_NAMES: &str = "--hosts takes two names: A,B";

/// Runs the conformance suites on every transport.
///
/// They run on a real adapter where there is one, else in a rig. Unless transports or hosts are
/// named, it also builds each crate alone, as the `features` lane does.
#[derive(Debug, Parser)]
pub struct Options {
    /// Only these of shm, tcp, mix (shm and tcp together), psm2, psm, extoll, verbs and ucx.
    #[arg(value_name = "TRANSPORT")]
    words: Vec<String>,
    /// Install what is needed, and allow no skip.
    #[arg(long)]
    pub(super) install: bool,
    /// Run the messaging suite between two hosts that see this checkout at one path.
    #[arg(long, value_name = "A,B")]
    hosts: Option<String>,
    /// Reach them by `CMD HOST COMMAND`.
    #[arg(long, value_name = "CMD", requires = "hosts", default_value = "ssh -o BatchMode=yes")]
    remote_shell: String,
    /// Run only the messaging tests whose names contain TEXT.
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    /// Run extoll on this librma over the emulated device, and not on a stand-in for the library.
    #[arg(long, value_name = "PATH", conflicts_with = "hosts")]
    librma: Option<PathBuf>,
}

/// The part of the matrix to run. The default is all of it.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Selection {
    /// Empty for all.
    pub(super) transports: Vec<Transport>,
    pub(super) pair: Option<Pair>,
    pub(super) filter: Option<String>,
    pub(super) librma: Option<PathBuf>,
}

impl Options {
    pub(super) fn selection(self) -> Result<Selection> {
        let mut words = Vec::from_iter(self.words.iter().flat_map(|word| split(word)));
        let mut pair = None;
        if let Some(list) = &self.hosts {
            let mut hosts = Vec::from_iter(split(list).map(str::to_owned));
            // `--hosts A B` leaves the second among the transports.
            if hosts.len() == 1 {
                hosts.extend(words.extract_if(.., |it| transport(it).is_err()).map(str::to_owned));
            }
            let hosts: [String; 2] = hosts.try_into().ok().context(TWO_NAMES)?;
            ensure!(!hosts.iter().any(|it| it.starts_with('-')), TWO_NAMES);
            pair = Some(Pair { hosts, remote_shell: self.remote_shell });
        }
        let transports = words.into_iter().map(transport).collect::<Result<_>>()?;
        let librma = self.librma.map(|path| {
            let file = path.canonicalize().ok().filter(|it| it.is_file());
            file.with_context(|| {
                format!("`{}` is no file; give --librma the path of librma2.so", path.display())
            })
        });
        Ok(Selection { transports, pair, filter: self.filter, librma: librma.transpose()? })
    }
}

fn split(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ']).filter(|word| !word.is_empty())
}

fn transport(name: &str) -> Result<Transport> {
    let found = Transport::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name));
    let names = Transport::ALL.map(Transport::name).join(", ");
    found.with_context(|| format!("there is no transport `{name}`; choose among {names}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Selection> {
        Options::try_parse_from(format!("matrix|{line}").split('|'))?.selection()
    }

    #[test]
    fn hosts_and_transports_are_read_as_people_type_them() {
        let _watchdog = tagwire_testkit::watchdog();
        for line in ["--hosts|a,b|tcp|verbs", "TCP,Verbs|--hosts=a, b", "--hosts|a|b|tcp verbs"] {
            let options = parse(line).unwrap();
            assert_eq!(options.transports, [Transport::Tcp, Transport::Verbs], "{line}");
            assert_eq!(options.pair.unwrap().hosts, ["a", "b"], "{line}");
        }
    }

    #[test]
    fn a_bad_line_says_what_is_wrong() {
        let _watchdog = tagwire_testkit::watchdog();
        for (line, fault) in [
            ("udp", "no transport `udp`"),
            ("extoll|--librma|/", "path of librma2.so"),
            ("--hosts", "a value is required"),
            ("--hosts|a|tcp", "two names"),
            ("--hosts|a,b,c", "two names"),
            ("--hosts|a,-b", "two names"),
            ("--remote-shell|rsh", "not provided:\n  --hosts"),
        ] {
            assert!(parse(line).unwrap_err().to_string().contains(fault), "{line}");
        }
    }
}
