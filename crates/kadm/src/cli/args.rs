//! The parsed command line.

use std::{ffi::OsString, str::FromStr};

use clap::{ArgMatches, Command};
use kadm_engine::{Error, Result};

use super::{
    Persona,
    flags::{self, FLAGS, Form},
};

pub struct Args {
    pub persona: Persona,
    /// The command and its subcommands, such as `token create`.
    pub path: Vec<String>,
    matches: ArgMatches,
}

impl Args {
    pub fn parse(persona: Persona, words: Vec<OsString>) -> std::result::Result<Self, clap::Error> {
        let command = if words == ["agent"] { super::tree::agent_alone(persona) } else { super::command(persona) };
        let fault = pasting_fault(&words);
        let explain = |error: clap::Error| match fault.filter(|_| error.use_stderr()) {
            Some(message) => clap::Error::raw(error.kind(), message),
            None => error,
        };
        let words = subcommands_first(&command, words);
        let mut matches =
            command.no_binary_name(true).bin_name(persona.name()).try_get_matches_from(words).map_err(explain)?;
        let mut path = Vec::new();
        while let Some((name, inner)) = matches.remove_subcommand() {
            path.push(name);
            matches = inner;
        }
        Ok(Self { persona, path, matches })
    }

    pub fn path(&self) -> Vec<&str> {
        self.path.iter().map(String::as_str).collect()
    }

    /// A flag's value. Scripts pass empty values for what they leave unset.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.matches.try_get_one::<String>(name).ok()?.map(String::as_str).filter(|text| !text.is_empty())
    }

    pub fn required(&self, name: &str) -> Result<&str> {
        self.text(name).ok_or_else(|| Error::input(format!("--{name} is required")))
    }

    pub fn parsed<T: FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Result<Option<T>> {
        self.text(name).map(|text| text.parse().map_err(|error| Error::input(format!("--{name}: {error}")))).transpose()
    }

    pub fn switch(&self, name: &str) -> Option<bool> {
        self.matches.try_get_one::<bool>(name).ok()?.copied()
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.switch(name) == Some(true)
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        let items = self.matches.try_get_many::<String>(name).ok().flatten().into_iter().flatten();
        items.map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()).collect()
    }
}

/// What a web page or a word processor has made of a command line, and a terminal does not show.
fn pasting_fault(words: &[OsString]) -> Option<String> {
    let named = |c| match c {
        '\u{a0}' | '\u{2007}' | '\u{202f}' => Some("a no-break space"),
        '\u{200b}' | '\u{2060}' | '\u{feff}' => Some("an invisible character"),
        '\r' => Some("a carriage return"),
        _ => None,
    };
    words.iter().enumerate().find_map(|(index, word)| {
        let word = word.to_string_lossy();
        let dash = word
            .chars()
            .next()
            .filter(|c| ('\u{2010}'..='\u{2015}').contains(c))
            .map(|c| (c, "a dash in place of hyphens"));
        let (c, what) = word.chars().find_map(|c| Some((c, named(c)?))).or(dash)?;
        Some(format!("argument {} holds {what} (U+{:04X}); type that part of the line again\n", index + 1, c as u32))
    })
}

/// kubeadm takes a flag anywhere, even before the subcommand that it belongs to. This moves each flag to the end.
fn subcommands_first(mut command: &Command, words: Vec<OsString>) -> Vec<OsString> {
    let (mut path, mut rest) = (Vec::new(), Vec::new());
    let mut words = words.into_iter();
    let mut open = true;
    while let Some(word) = words.next() {
        let text = word.to_string_lossy().into_owned();
        let named = |flag: &&flags::Flag| {
            text == format!("--{}", flag.name)
                || flags::short(flag.name).is_some_and(|short| text == format!("-{short}"))
        };
        if text == "--" || (text == "help" && open) {
            rest.push(word);
            rest.extend(words.by_ref());
        } else if text.starts_with('-') {
            rest.push(word);
            if FLAGS.iter().find(named).is_some_and(|flag| flag.form != Form::Switch) {
                rest.extend(words.next());
            }
        } else if let Some(inner) = command.find_subcommand(&text).filter(|_| open) {
            command = inner;
            path.push(word);
        } else {
            open = false;
            rest.push(word);
        }
    }
    path.extend(rest);
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Args {
        Args::parse(Persona::Kubeadm, line.split(' ').map(OsString::from).collect()).unwrap()
    }

    #[test]
    fn flags_may_stand_anywhere_repeat_and_be_empty() {
        let args =
            parse("--kubeconfig token -v 6 token --dry-run create --ttl=1h --ttl 2h --groups= --usages a,b --usages=c");
        assert_eq!(
            (args.path(), args.text("kubeconfig"), args.text("ttl")),
            (vec!["token", "create"], Some("token"), Some("2h"))
        );
        assert_eq!(
            (args.is_on("dry-run"), args.list("groups").len(), args.list("usages").concat()),
            (true, 0, "abc".into())
        );
        assert_eq!(parse("init --upload-certs=false").switch("upload-certs"), Some(false));
    }
}
