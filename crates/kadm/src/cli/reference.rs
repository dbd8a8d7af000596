//! The command reference, made from the command line itself.

use std::{collections::BTreeMap, fmt::Write};

use clap::{Arg, ArgAction, Command};
use kadm_commands::{Persona, settings::flags::FLAGS};

use super::shared::COMMON;

pub fn markdown() -> String {
    let mut text = format!(
        "# Command reference\n\n\
         This page is generated: `cargo run -q -p kadm -- reference > docs/commands.md`.\n\n\
         A flag may stand anywhere on the line, an empty value means \"not set\", and a switch also takes `=false`. \
         Every command takes {}.\n\n\
         ## Commands\n\n| Command | Job | Flags |\n|---|---|---|\n",
        spelled(COMMON.split(' '))
    );
    let (tree, mut flags) = (super::tree(Persona::Kadm), BTreeMap::new());
    commands(&tree, "kadm", &mut text, &mut flags);
    text.push_str("\n## Flags\n\n| Flag | Meaning | Overrides |\n|---|---|---|\n");
    for (name, flag) in flags {
        let more = if matches!(flag.get_action(), ArgAction::Append) { ",…" } else { "" };
        let value = flag
            .get_value_names()
            .filter(|_| !flag.is_require_equals_set())
            .map(|names| format!(" {}{more}", names[0]))
            .unwrap_or_default();
        let short = flag.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
        let sets = FLAGS.iter().filter(|it| it.name == name).flat_map(|it| it.sets);
        let mut fields: Vec<_> = sets.map(|(_, path)| format!("`{}`", path.replace(".0", "[0]"))).collect();
        fields.dedup();
        let cells = [
            format!("`{short}--{name}{value}`"),
            flag.get_help().map(ToString::to_string).unwrap_or_default(),
            fields.join(", "),
        ]
        .map(|cell| cell.replace('|', "\\|"));
        let _ = writeln!(text, "| {} |", cells.join(" | "));
    }
    text
}

fn spelled<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.map(|name| format!("`--{name}`")).collect::<Vec<_>>().join(" ")
}

fn commands<'a>(command: &'a Command, path: &str, text: &mut String, all: &mut BTreeMap<&'a str, &'a Arg>) {
    all.extend(command.get_arguments().filter_map(|arg| Some((arg.get_long()?, arg))));
    if !command.is_subcommand_required_set() {
        let values =
            command.get_positionals().filter_map(|arg| Some(format!(" [{}]", arg.get_value_names()?.first()?)));
        let flags = command
            .get_arguments()
            .filter_map(|arg| arg.get_long())
            .filter(|name| !COMMON.split(' ').any(|common| common == *name));
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        let _ = writeln!(
            text,
            "| `{path}{}` | {about} | {} |",
            values.collect::<String>().replace('|', "\\|"),
            spelled(flags)
        );
    }
    for inner in command.get_subcommands().filter(|inner| !inner.is_hide_set()) {
        commands(inner, &format!("{path} {}", inner.get_name()), text, all);
    }
}
