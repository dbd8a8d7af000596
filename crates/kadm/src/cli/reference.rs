//! The command reference, made from the command line itself.

use std::fmt::Write;

use clap::Command;

use super::{
    Persona,
    flags::{COMMON, FLAGS, Form, short},
};

pub fn markdown() -> String {
    let mut text = format!(
        "# Command reference\n\n\
         This page is generated: `cargo run -q -p kadm -- reference > docs/commands.md`.\n\n\
         A flag may stand anywhere on the line, an empty value means \"not set\", and a switch also takes `=false`. \
         Every command takes {}.\n\n\
         ## Commands\n\n| Command | Job | Flags |\n|---|---|---|\n",
        spelled(COMMON.split(' '))
    );
    commands(&super::command(Persona::Kadm), "kadm", &mut text);
    text.push_str("\n## Flags\n\n| Flag | Meaning | Overrides |\n|---|---|---|\n");
    for flag in FLAGS {
        let value = match flag.form {
            Form::Switch => String::new(),
            Form::One(value) => format!(" {value}"),
            Form::List(value) | Form::Pairs(value) => format!(" {value},…"),
        };
        let short = short(flag.name).map(|short| format!("-{short}, ")).unwrap_or_default();
        let mut fields: Vec<_> = flag.sets.iter().map(|(_, path)| format!("`{}`", path.replace(".0", "[0]"))).collect();
        fields.dedup();
        let cells = [format!("`{short}--{}{value}`", flag.name), flag.help.into(), fields.join(", ")]
            .map(|cell| cell.replace('|', "\\|"));
        let _ = writeln!(text, "| {} |", cells.join(" | "));
    }
    text
}

fn spelled<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.map(|name| format!("`--{name}`")).collect::<Vec<_>>().join(" ")
}

fn commands(command: &Command, path: &str, text: &mut String) {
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
        commands(inner, &format!("{path} {}", inner.get_name()), text);
    }
}
