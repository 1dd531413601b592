//! The command line of `cargo xtask matrix`.

use anyhow::{Context, Result, bail, ensure};

use super::place::Pair;
use super::suites::Transport;

pub(super) const USAGE: &str = "\
usage: cargo xtask matrix [OPTION...] [TRANSPORT...]

Runs the conformance suites on shm, tcp, mix (shm and tcp together), psm2, psm and verbs: on a real
adapter where there is one, else in a rig. Unless transports or hosts are named, it also builds each
crate alone with each combination of its features.

  --install           install what is needed, and allow no skip
  --hosts A,B         run the messaging suite between two hosts that see this checkout at one path
  --remote-shell CMD  reach them by `CMD HOST COMMAND` [default: ssh -o BatchMode=yes]
  --filter TEXT       run only the messaging tests whose names contain TEXT";

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Options {
    pub(super) install: bool,
    /// Empty for all.
    pub(super) transports: Vec<Transport>,
    pub(super) pair: Option<Pair>,
    pub(super) filter: Option<String>,
}

impl Options {
    pub(super) fn parse(arguments: &[String]) -> Result<Self> {
        let (mut options, mut hosts, mut remote_shell) = (Self::default(), None, None);
        let mut words = arguments.iter().peekable();
        while let Some(word) = words.next() {
            let (name, attached) =
                word.split_once('=').map_or((&**word, None), |(a, b)| (a, Some(b)));
            let mut value = || {
                let value = attached.map(str::to_owned).or_else(|| words.next().cloned());
                value.with_context(|| format!("{name} needs a value\n\n{USAGE}"))
            };
            match name {
                "--install" => options.install = true,
                "--filter" => options.filter = Some(value()?),
                "--remote-shell" => remote_shell = Some(value()?),
                "--hosts" => {
                    let mut list = value()?;
                    if split(&list).count() == 1 {
                        let second =
                            words.next_if(|it| !it.starts_with('-') && transport(it).is_err());
                        list = format!("{list},{}", second.map_or("", String::as_str));
                    }
                    hosts = Some(Vec::from_iter(split(&list).map(str::to_owned)));
                }
                _ => {
                    for name in split(word) {
                        options.transports.push(transport(name)?);
                    }
                }
            }
        }
        let Some(hosts) = hosts else {
            ensure!(remote_shell.is_none(), "--remote-shell needs --hosts A,B");
            return Ok(options);
        };
        let hosts: [String; 2] = hosts.try_into().ok().context("--hosts takes two names: A,B")?;
        ensure!(!hosts.iter().any(|it| it.starts_with('-')), "--hosts takes two names: A,B");
        let remote_shell = remote_shell.unwrap_or("ssh -o BatchMode=yes".into());
        Ok(Self { pair: Some(Pair { hosts, remote_shell }), ..options })
    }
}

fn split(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ']).filter(|word| !word.is_empty())
}

fn transport(name: &str) -> Result<Transport> {
    match Transport::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name)) {
        Some(transport) => Ok(transport),
        None => bail!("there is no transport or option `{name}`\n\n{USAGE}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Options> {
        Options::parse(&Vec::from_iter(line.split('|').map(str::to_owned)))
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
            ("udp", "no transport or option `udp`"),
            ("--hosts", "needs a value"),
            ("--hosts|a|tcp", "two names"),
            ("--hosts|a,b,c", "two names"),
            ("--hosts|a,-b", "two names"),
            ("--remote-shell|rsh", "needs --hosts"),
        ] {
            assert!(parse(line).unwrap_err().to_string().contains(fault), "{line}");
        }
    }
}
