use serde::{Deserialize, Serialize};

use crate::{
    FlagName,
    shape::{Shape, Shaped},
};

records! {
    /// One extra flag.
    Argument {
        "name" name: FlagName;
        "value" value: String,
    }
}

/// The user's extra flags for one program, in the user's order. A name may repeat.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Arguments(pub Vec<Argument>);

impl Shaped for Arguments {
    fn shape() -> Shape {
        Shape::Arguments(<Vec<Argument>>::shape().into())
    }
}

impl Arguments {
    /// The flags of a command line, whether written `--a=b`, `--a b` or `--a`.
    pub fn of_words<'a>(words: impl IntoIterator<Item = &'a str>) -> Self {
        let argument = |(name, value): (&str, &str)| Some(Argument { name: name.parse().ok()?, value: value.into() });
        Self(Self::pairs(words).into_iter().filter_map(argument).collect())
    }

    /// The same, as names and values.
    pub fn pairs<'a>(words: impl IntoIterator<Item = &'a str>) -> Vec<(&'a str, &'a str)> {
        let (mut words, mut flags) = (words.into_iter().peekable(), Vec::new());
        while let Some(word) = words.next() {
            let Some(flag) = word.strip_prefix("--") else { continue };
            let apart = || (flag, words.next_if(|next| !next.starts_with('-')).unwrap_or("true"));
            flags.push(flag.split_once('=').unwrap_or_else(apart));
        }
        flags
    }

    /// The value that the program will use: the last one given.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().rev().find(|argument| argument.name.as_str() == name).map(|argument| argument.value.as_str())
    }

    /// Adds one of kadm's own flags, unless the user has given it.
    pub(crate) fn or_insert(&mut self, name: &str, value: &str) {
        if self.get(name).is_none() {
            self.0.push(Argument { name: FlagName(name.into()), value: value.into() });
        }
    }

    /// The defaults that the user has not replaced, sorted, and then the user's flags, each as `--name=value`.
    pub fn over(&self, mut defaults: Vec<(&str, String)>) -> Vec<String> {
        defaults.retain(|(name, _)| self.get(name).is_none());
        defaults.sort();
        let own = self.0.iter().map(|argument| (argument.name.as_str(), argument.value.clone()));
        defaults.into_iter().chain(own).map(|(name, value)| format!("--{name}={value}")).collect()
    }
}
