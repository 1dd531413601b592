//! The `TAGWIRE_*` variables.

use std::fmt::Display;
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::Once;
use std::time::Duration;

use tagwire_transport::Format;

use crate::{Builder, Error, ErrorKind, Result, WaitMode};

/// One environment variable.
#[derive(Clone, Copy)]
pub(crate) struct Variable {
    pub(crate) name: &'static str,
    pub(crate) default: &'static str,
    pub(crate) meaning: &'static str,
    reader: Reader,
}

#[derive(Clone, Copy)]
enum Reader {
    Builder(fn(&mut Builder, &str) -> Result<(), String>),
    Transport(Format),
}

macro_rules! variable {
    // Without a field it is `tagwire-job`'s, listed here so that one table checks and shows all.
    ($name:literal, $parse:path $(=> $field:ident)?, $default:literal, $meaning:literal) => {
        Variable {
            name: concat!("TAGWIRE_", $name),
            default: $default,
            meaning: $meaning,
            reader: Reader::Builder(|_builder, text| {
                $parse(text).map(|_value| { $(_builder.$field.get_or_insert(_value);)? })
            }),
        }
    };
}

pub(crate) const KEY: &str = "TAGWIRE_KEY";

#[rustfmt::skip]
const VARIABLES: &[Variable] = &[
    Variable {
        name: "TAGWIRE_TRANSPORTS",
        default: "all",
        meaning: "the only transports to use, as a comma list; each must work here",
        reader: Reader::Builder(restrict_transports),
    },
    variable!("INTERFACES", parsed => interfaces, "ranked", "what to advertise, such as ib0,eth*,10.1.0.0/16 or ^docker0"),
    variable!("PORTS", ports => ports, "any", "the TCP ports to listen on, such as 50000-50099"),
    variable!("PUBLIC_ADDRESS", public_address => public_address, "none", "the IP or IP:PORT at which a NAT shows this host"),
    variable!("STRICT", switch => strict, "off", "make it an error to fall back on a worse address or transport"),
    variable!("KEY", parsed => key, "none", "the shared key of services and their clients"),
    variable!("WAIT", wait_mode => wait_mode, "sleep", "how blocking calls wait: sleep or poll"),
    variable!("BUDGET", size => budget, "64MiB", "payload that may wait for a receive, for each endpoint"),
    variable!("ENVELOPES", count => envelopes, "200000", "messages that may wait for a receive, for each endpoint"),
    variable!("SEND_QUEUE", count => send_queue_len, "65536", "operations that may wait to leave, for each peer"),
    variable!("CONNECT_TIMEOUT", duration => connect_timeout, "10s", "how long the kernel may take to connect"),
    variable!("PEER_TIMEOUT", duration => peer_timeout, "30s", "how long a host may be silent; at least 4s"),
    variable!("CLOSE_TIMEOUT", duration => close_timeout, "5s", "how long closing may take to deliver"),
    variable!("STATS", switch => stats, "off", "print what each transport carried when an endpoint closes"),
    variable!("STALL_REPORT", duration => stall_report, "never", "a call that has waited this long prints what is pending"),
    variable!("JOB_TIMEOUT", duration, "5min", "how long joining a job waits for the other ranks"),
    variable!("JOB_PORT", port, "MASTER_PORT", "where rank 0 awaits the others, if MASTER_PORT is taken"),
    variable!("JOB_PMIX_LIBRARY", parsed::<String>, "the launcher's", "the path of libpmix"),
];

/// Those above, and those of the builder's transports.
pub(crate) fn variables(builder: &Builder) -> Vec<Variable> {
    let declared = builder.drivers().into_iter().flat_map(|driver| driver.variables).map(|it| {
        let reader = Reader::Transport(it.format);
        Variable { name: it.name, default: it.default, meaning: it.meaning, reader }
    });
    VARIABLES.iter().copied().chain(declared).collect()
}

/// Completes `builder` from the environment. What the program has chosen stands.
pub(crate) fn apply_environment(builder: &mut Builder) -> Result<()> {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        for warning in unknown_variables(builder) {
            let _ = writeln!(std::io::stderr(), "tagwire warning: {warning}");
        }
    });
    let variables = variables(builder);
    for (name, value) in std::mem::take(&mut builder.values) {
        let is_it = |it: &&Variable| it.name == name && matches!(it.reader, Reader::Transport(_));
        let remedy = match VARIABLES.iter().any(|it| it.name == name) {
            true => "set that variable, or use the builder's own method for it",
            false => "`tagwire info` lists them",
        };
        let text = format!("no transport has the setting {name}; {remedy}");
        let variable = variables.iter().find(is_it);
        variable.ok_or(Error::new(ErrorKind::InvalidInput, text))?.apply(builder, &value)?;
    }
    variables.iter().try_for_each(|variable| variable.apply_to(builder))
}

impl Variable {
    pub(crate) fn apply_to(&self, builder: &mut Builder) -> Result<()> {
        let value = as_typed(self.name).filter(|text| !self.is_default(text));
        value.map_or(Ok(()), |value| self.apply(builder, &value))
    }

    /// Whether `text` only describes the default, as `never` does, where `10s` is also a value.
    fn is_default(&self, text: &str) -> bool {
        let is_value = match self.reader {
            // Any text is a key.
            _ if self.name == KEY => true,
            Reader::Builder(read) => {
                let is_any_text = read(&mut Builder::new(), "?").is_ok();
                !is_any_text && read(&mut Builder::new(), self.default).is_ok()
            }
            Reader::Transport(format) => {
                canonical(format, "?").is_err() && canonical(format, self.default).is_ok()
            }
        };
        !is_value && text.eq_ignore_ascii_case(self.default)
    }

    /// Checks the text, and stores its value unless the program has chosen one.
    fn apply(&self, builder: &mut Builder, text: &str) -> Result<()> {
        let outcome = match self.reader {
            Reader::Builder(read) => read(builder, text),
            Reader::Transport(format) => canonical(format, text)
                .map(|value| _ = builder.values.entry(self.name.into()).or_insert(value)),
        };
        outcome.map_err(|fault| {
            let shown = if self.name == KEY { "..." } else { text };
            Error::new(ErrorKind::InvalidInput, format!("{}={shown}: {fault}", self.name))
        })
    }
}

/// A variable that is empty, or holds the words that describe its default, counts as unset.
pub fn value_of(name: &str) -> Option<String> {
    let is_default =
        |text: &String| VARIABLES.iter().any(|it| it.name == name && it.is_default(text));
    as_typed(name).filter(|text| !is_default(text))
}

pub(crate) fn as_typed(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

/// A sentence for each `TAGWIRE_*` variable that means nothing.
pub(crate) fn unknown_variables(builder: &Builder) -> Vec<String> {
    let variables = variables(builder);
    let names = std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
    let mut warnings: Vec<_> = names.filter_map(|name| warning_for(&name, &variables)).collect();
    warnings.sort();
    let is_key_a_default = as_typed(KEY).is_some_and(|key| key.eq_ignore_ascii_case("none"));
    let text = "TAGWIRE_KEY makes the word `none` the key; to have no key, unset it";
    warnings.extend(is_key_a_default.then(|| text.into()));
    warnings
}

fn warning_for(name: &str, variables: &[Variable]) -> Option<String> {
    // `Builder::cma_mode` suggests these.
    let upper =
        name.to_uppercase().replace("_CMA_MODE", "_CMA").replace("_CMA", "_CROSS_MEMORY_ATTACH");
    // The test suites have variables of their own.
    let stem = upper.strip_prefix("TAGWIRE_").filter(|stem| !stem.starts_with("TEST_"))?;
    if variables.iter().any(|variable| variable.name == name) {
        return None;
    }
    // By spelling alone, a shortened name would be nearest to whichever real one is shortest.
    let distance = |it: &&Variable| {
        let is_shortened = it.name["TAGWIRE_".len().min(it.name.len())..].contains(stem);
        (!is_shortened, strsim::damerau_levenshtein(&upper, it.name))
    };
    let nearest = variables.iter().min_by_key(distance)?;
    let (is_unlike, edits) = distance(&nearest);
    let advice = if ["DEBUG", "LOG", "TRACE", "VERBOSE"].iter().any(|word| stem.contains(word)) {
        "for diagnostics, see TAGWIRE_STATS and TAGWIRE_STALL_REPORT".into()
    } else if is_unlike && edits > stem.len().div_ceil(3) || stem.is_empty() {
        "`tagwire info` lists the settings".into()
    } else {
        format!("did you mean {}?", nearest.name)
    };
    Some(format!("{name} is not a setting and is ignored; {advice}"))
}

fn restrict_transports(builder: &mut Builder, list: &str) -> Result<(), String> {
    let allowed: crate::TransportSet = parsed(list)?;
    if list.eq_ignore_ascii_case("all") {
        return Ok(());
    }
    let chosen = builder.transports.unwrap_or(allowed);
    let both = chosen.intersection(allowed);
    if both.is_empty() && !chosen.is_empty() {
        return Err(format!("the program uses only {chosen}; allow one of those, or unset this"));
    }
    builder.transports = Some(both);
    Ok(())
}

fn parsed<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

fn size(text: &str) -> Result<usize, String> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text);
    Ok(bytes.map_err(|_| "expected a size such as 4096, 64K or 1MiB")? as usize)
}

fn hexadecimal(text: &str) -> Option<usize> {
    usize::from_str_radix(text.trim().to_ascii_lowercase().strip_prefix("0x")?, 16).ok()
}

fn count(text: &str) -> Result<usize, String> {
    let number = size(text).ok().filter(|&number| number > 0);
    number.ok_or_else(|| "expected a number above 0, such as 1000 or 64K".into())
}

/// A transport's value, in the form that its type's `FromStr` reads.
fn canonical(format: Format, text: &str) -> Result<String, String> {
    match format {
        Format::Switch => switch(text).map(|on| on.to_string()),
        Format::Mode => mode(text).map(Into::into),
        Format::Number(most) => match hexadecimal(text).map_or_else(|| size(text), Ok) {
            Ok(number) if number as u64 <= most => Ok(number.to_string()),
            _ => Err(format!("expected a number up to {most}")),
        },
        _ => Ok(text.into()),
    }
}

fn port(text: &str) -> Result<std::num::NonZeroU16, String> {
    text.parse().map_err(|_| "expected a port from 1 to 65535".into())
}

fn ports(text: &str) -> Result<Vec<u16>, String> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last) = (port(first.trim()).ok()?.get(), port(last.trim()).ok()?.get());
        (first <= last).then_some(first..=last)
    };
    // Firewalls and Rust write a range in these ways.
    let text = text.replace("..=", "-").replace("..", "-").replace([':', '\u{2013}'], "-");
    let text = Vec::from_iter(text.split('-').map(str::trim)).join("-");
    let items = text.split([',', ';', ' ']).filter(|item| !item.is_empty());
    let ranges = items.map(range).collect::<Option<Vec<_>>>().filter(|it| !it.is_empty());
    let expected = "expected ports from 1 to 65535, as a range or a comma list such as 50000-50099";
    Ok(ranges.ok_or(expected)?.into_iter().flatten().collect())
}

fn public_address(text: &str) -> Result<SocketAddr, String> {
    let alone = text.trim_matches(['[', ']']).parse().map(|ip: IpAddr| SocketAddr::new(ip, 0));
    let address = alone.or_else(|_| text.parse()).ok().filter(|it| !it.ip().is_unspecified());
    address.ok_or_else(|| {
        "expected an IP address, or one with a port such as 203.0.113.7:40000".into()
    })
}

/// Reads seconds, or a time with units.
pub fn duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = seconds.or_else(|| humantime::parse_duration(&text.to_lowercase()).ok());
    duration.ok_or_else(|| "expected seconds, or a time such as 500ms, 30s or 2min".into())
}

fn switch(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "1" | "on" | "yes" | "y" | "true" => Ok(true),
        "0" | "off" | "no" | "n" | "false" => Ok(false),
        _ => Err("expected on or off (or 1, 0, yes, no, true, false)".into()),
    }
}

fn mode(text: &str) -> Result<&'static str, String> {
    let named = ["auto", "always", "never"].into_iter().find(|it| text.eq_ignore_ascii_case(it));
    let switched = switch(text).ok().map(|on| if on { "auto" } else { "never" });
    named.or(switched).ok_or_else(|| "expected auto, always or never (or on, off)".into())
}

fn wait_mode(text: &str) -> Result<WaitMode, String> {
    match text.to_lowercase().as_str() {
        "sleep" => Ok(WaitMode::Sleep),
        "poll" => Ok(WaitMode::Poll),
        _ => Err("expected sleep or poll".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_type_them() {
        let _watchdog = tagwire_testkit::watchdog();
        for text in ["65536", "64K", "64k", "64 KiB", "64kb", "0.0625M", "65_536"] {
            assert_eq!(size(text), Ok(65_536), "{text}");
        }
        for text in ["1.5", "1500ms", "1500 MS", "1s 500ms"] {
            assert_eq!(duration(text), Ok(Duration::from_millis(1500)), "{text}");
        }
        assert_eq!((switch("ON"), switch("0")), (Ok(true), Ok(false)));
        assert_eq!(["Always", "1", "OFF"].map(mode), ["always", "auto", "never"].map(Ok));
        assert_eq!(wait_mode("Poll"), Ok(WaitMode::Poll));
        for text in ["7-9", "7 - 9", "7:9", "7..9", "7..=9", "7\u{2013}9", "7, 8;9,", "7 8-9"] {
            assert_eq!(ports(text), Ok(vec![7, 8, 9]), "{text}");
        }
        assert!(["9-7", "0-9", "7-", "7-65536", "7-8-9", ","].iter().all(|it| ports(it).is_err()));
        for (text, address) in [
            ("192.0.2.1", "192.0.2.1:0"),
            ("192.0.2.1:80", "192.0.2.1:80"),
            ("FD00::1", "[fd00::1]:0"),
            ("[fd00::1]", "[fd00::1]:0"),
            ("[fd00::1]:80", "[fd00::1]:80"),
        ] {
            assert_eq!(public_address(text), Ok(address.parse().unwrap()));
        }
        assert!(public_address("0.0.0.0").is_err() && public_address("node1:80").is_err());
    }

    #[test]
    fn a_transports_number_may_be_hexadecimal() {
        let _watchdog = tagwire_testkit::watchdog();
        let read = |text| canonical(Format::Number(0xffff), text).ok();
        assert_eq!([" 0x8001", "0XfF", "2K"].map(|it| read(it).unwrap()), ["32769", "255", "2048"]);
        assert_eq!(["0x", "0x10000", "0xg"].map(read), [None, None, None]);
    }

    #[test]
    fn every_variable_refuses_junk_or_takes_any_text() {
        let _watchdog = tagwire_testkit::watchdog();
        let free_text = [
            "TAGWIRE_INTERFACES",
            KEY,
            "TAGWIRE_VERBS_DEVICE",
            "TAGWIRE_UCX_LIBRARY",
            "TAGWIRE_JOB_PMIX_LIBRARY",
        ];
        for variable in variables(&Builder::new()) {
            for junk in ["-1", "lots", "1e999", "99999999999999999999999", "nan", "\u{fffd}"] {
                let outcome = variable.apply(&mut Builder::new(), junk);
                assert_eq!(
                    outcome.is_ok(),
                    free_text.contains(&variable.name),
                    "{} {junk}",
                    variable.name
                );
            }
        }
    }

    #[test]
    fn a_misspelt_name_gets_the_nearest_real_one() {
        let _watchdog = tagwire_testkit::watchdog();
        let warning_for = |name| warning_for(name, &variables(&Builder::new()));
        assert!(warning_for("TAGWIRE_TRANSPORT").unwrap().ends_with("TAGWIRE_TRANSPORTS?"));
        assert!(warning_for("tagwire_budget").unwrap().ends_with("TAGWIRE_BUDGET?"));
        assert!(warning_for("TAGWIRE_JOB_TIMOUT").unwrap().ends_with("TAGWIRE_JOB_TIMEOUT?"));
        assert!(warning_for("TAGWIRE_MTU").unwrap().ends_with("TAGWIRE_VERBS_MTU?"));
        for name in ["TAGWIRE_CMA", "TAGWIRE_CMA_MODE"] {
            assert!(warning_for(name).unwrap().ends_with("_CROSS_MEMORY_ATTACH?"), "{name}");
        }
        for name in
            ["TAGWIRE_DEBUG", "TAGWIRE_LOG_LEVEL", "TAGWIRE_HOME", "TAGWIRE_DIR", "TAGWIRE_"]
        {
            assert!(!warning_for(name).unwrap().contains("did you mean"), "{name}");
        }
        assert_eq!((warning_for("TAGWIRE_BUDGET"), warning_for("PATH")), (None, None));
    }
}
