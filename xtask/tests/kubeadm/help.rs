//! Every command and flag in kubeadm's help is one of kadm's.

use std::collections::BTreeSet;

use anyhow::Result;
use xtask::{Node, lab};

use crate::support::{self, LINK, UPSTREAM};

#[test]
fn every_command_and_flag_of_kubeadm_is_accepted() -> Result<()> {
    let lab = lab!()?;
    let node = support::node(&lab, "cp1")?;
    let roots = ["init", "join", "reset", "token", "config", "kubeconfig", "certs", "upgrade", "version", "completion"];
    let (mut waiting, mut calls) = (roots.map(String::from).to_vec(), Vec::new());
    while let Some(command) = waiting.pop() {
        let help = node.ok(&format!("{UPSTREAM} {command} --help"))?;
        let inner = subcommands(&help).map(|name| format!("{command} {name}"));
        waiting.extend(inner);
        // A group does nothing by itself, and the flags that it hands down are in its subcommands' help.
        if subcommands(&help).all(|name| name == "phase") {
            calls.extend(flags(&help).into_iter().map(|flag| format!("{command} {flag}")));
        }
    }
    assert!(calls.len() > 500, "only {} flags were found in kubeadm's help", calls.len());
    assert_eq!(refused(&node, &["init --no-such-flag".into(), "init phase nothing".into()])?.lines().count(), 2);
    let refused = refused(&node, &calls)?;
    assert!(refused.is_empty(), "kadm refuses:\n{refused}");
    Ok(())
}

/// kadm reads the words in order, so it reaches the closing `--help` only if it has accepted all before it.
fn refused(node: &Node, calls: &[String]) -> Result<String> {
    node.write("/root/calls", calls.join("\n") + "\n")?;
    node.ok(&format!(r#"while read -r call; do {LINK} $call --help &>/dev/null || echo "$call"; done <calls"#))
}

fn subcommands(help: &str) -> impl Iterator<Item = &str> {
    let section = help.lines().skip_while(|line| *line != "Available Commands:").skip(1);
    section.map_while(|line| line.split_whitespace().next())
}

/// Each flag in its long and its short form, with a value if it takes one.
fn flags(help: &str) -> BTreeSet<String> {
    let lines = help.lines().skip_while(|line| !line.ends_with("Flags:")).map(str::trim_start);
    let mut flags = BTreeSet::new();
    for usage in lines.filter(|line| line.starts_with('-')).filter_map(|line| line.split("  ").next()) {
        let (names, kind): (Vec<_>, Vec<_>) = usage.split([' ', ',']).partition(|word| word.starts_with('-'));
        let value = match (kind.concat().as_str(), &names[..]) {
            ("", _) => "",
            ("duration", _) => " 1h",
            (_, ["--component-configs"]) => " KubeletConfiguration",
            _ => " 1",
        };
        flags.extend(names.iter().map(|name| format!("{name}{value}")));
    }
    flags
}
