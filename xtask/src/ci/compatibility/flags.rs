//! Checks that the command still has each subcommand and flag that a release's help lists.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::shell;

pub(super) fn check(released: &Path, today: &Path) -> Result<()> {
    let (mut commands, mut gone, mut count) = (vec![Vec::new()], Vec::new(), 0);
    while let Some(command) = commands.pop() {
        let help = |program| shell::read(shell::command(program).args(&command).arg("--help"));
        let (old, new) = (help(released)?, help(today).unwrap_or_default());
        let kept = flags(&new);
        for flag in flags(&old) {
            count += 1;
            if !kept.contains(&flag) {
                gone.push(format!(
                    "`{}`",
                    [&["tagwire".into()], &command[..], &[flag.into()]].concat().join(" ")
                ));
            }
        }
        commands.extend(subcommands(&old).map(|it| [&command[..], &[it.to_owned()]].concat()));
    }
    ensure!(count > 0, "the release's help lists no flag");
    ensure!(gone.is_empty(), "the command's help no longer lists {}", gone.join(", "));
    println!("the command has all {count} flags");
    Ok(())
}

/// The flags that lines begin with, as opposed to those that a description mentions.
fn flags(help: &str) -> Vec<&str> {
    let words = help.lines().map(|line| line.split([' ', ',']).filter(|word| !word.is_empty()));
    words
        .flat_map(|words| words.take_while(|word| word.starts_with('-') && word.len() > 1))
        .collect()
}

fn subcommands(help: &str) -> impl Iterator<Item = &str> {
    let rows = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    rows.map_while(|row| row.split_whitespace().next()).filter(|name| *name != "help")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn help_is_reduced_to_its_names() {
        let _watchdog = tagwire_testkit::watchdog();
        let help = "Usage: x [-v]\n\nCommands:\n  run   Runs\n  help  Helps\n\nOptions:\n  \
                    -n, --ranks <N>  As with --other\n      --quiet\n          - a: a value\n";
        assert_eq!(flags(help), ["-n", "--ranks", "--quiet"]);
        assert_eq!(Vec::from_iter(subcommands(help)), ["run"]);
    }
}
