use tagwire_testkit::watchdog;

use crate::{Outcome, tagwire};

#[test]
fn it_shows_transports_interfaces_and_settings_but_no_key() {
    let _watchdog = watchdog();
    let mut info = tagwire("info");
    info.env("TAGWIRE_KEY", "hush").env("TAGWIRE_BUDGET", " 8 mib").env("TAGWIRE_WIAT", "poll");
    let outcome = Outcome::of(&mut info).exits(0).complains("did you mean TAGWIRE_WAIT?");
    let outcome = outcome.prints("  shm    usable").prints("127.0.0.1 (advertised)");
    let outcome = outcome.prints("Cross-memory attach").prints("* TAGWIRE_BUDGET").prints("8 mib");
    let outcome = outcome.prints("  extoll not usable").prints("--features tagwire/extoll");
    assert!(!outcome.out.contains("hush"));
}

#[test]
fn json_says_why_a_transport_is_not_usable() {
    let _watchdog = watchdog();
    let mut info = tagwire("info --format JSON");
    info.env("TAGWIRE_TRANSPORTS", "TCP").env("HFI_SYSFS_PATH", "/absent/hfi1_0");
    let json = Outcome::of(&mut info).exits(0).json();
    let transports = json["transports"].as_array().unwrap();
    let usable = Vec::from_iter(transports.iter().filter(|it| it["usable"] == true));
    assert!(transports.len() == 6 && usable.len() == 1 && usable[0]["name"] == "tcp", "{json}");
    assert!(transports[0]["detail"].as_str().unwrap().contains("TAGWIRE_TRANSPORTS"), "{json}");
    assert!(transports[1]["detail"].as_str().unwrap().contains("modprobe"), "{json}");
    assert!(transports.iter().any(|it| it["name"] == "ucx" && it["detail"] != ""), "{json}");
}

#[test]
fn every_wrong_setting_is_listed_beside_the_rest() {
    let _watchdog = watchdog();
    let mut info = tagwire("info --format json");
    let json =
        Outcome::of(info.env("TAGWIRE_WAIT", "x").env("TAGWIRE_STATS", "y?")).exits(1).json();
    assert_eq!(json["errors"].as_array().unwrap().len(), 2, "{json}");
}

#[test]
fn the_manual_has_every_setting_with_its_default() {
    let _watchdog = watchdog();
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/diagnostics.md");
    let Ok(page) = std::fs::read_to_string(page) else {
        return tagwire_testkit::skip("the manual is not part of the package");
    };
    let json = Outcome::of(tagwire("info --format json").env_clear()).exits(0).json();
    let settings = json["settings"].as_array().unwrap();
    for setting in settings {
        let [name, default] = ["name", "value"].map(|it| setting[it].as_str().unwrap());
        assert!(page.contains(&format!("\n| `{name}` | {default} |")), "{name} = {default}");
    }
    assert_eq!(page.matches("\n| `TAGWIRE_").count(), settings.len());
}

#[test]
fn every_default_that_it_prints_can_be_set() {
    let _watchdog = watchdog();
    let json = Outcome::of(tagwire("info --format json").env_clear()).exits(0).json();
    for in_capitals in [false, true] {
        let settings = json["settings"].as_array().unwrap().iter().map(|setting| {
            let [name, default] = ["name", "value"].map(|it| setting[it].as_str().unwrap());
            (name, if in_capitals { default.to_uppercase() } else { default.into() })
        });
        let mut info = tagwire("info --format json");
        let outcome = Outcome::of(info.env_clear().envs(settings)).exits(0);
        let again = outcome.complains("makes the word `none` the key").json();
        assert_eq!(again["transports"], json["transports"]);
        assert_eq!(again["interfaces"], json["interfaces"]);
    }
}

#[test]
fn it_reports_addresses_that_are_left_out_and_strictness_refuses_them() {
    let _watchdog = watchdog();
    let mut info = tagwire("info");
    info.env("TAGWIRE_INTERFACES", "fd00::1 fd00::2 fd00::3");
    let outcome = Outcome::of(&mut info).exits(0).prints("fd00::2 (advertised)");
    outcome.prints("fd00::3 (left out").prints("no room for fd00::3");
    Outcome::of(info.env("TAGWIRE_STRICT", " Yes")).exits(1).complains("no room for fd00::3");
}
