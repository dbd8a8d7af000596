//! What is wrong with an input, and where.

use std::fmt;

use crate::redact;

/// Where a value came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum At {
    /// A line of the file, counted from one.
    Line(usize),
    /// A flag, named without its dashes.
    Flag(&'static str),
    /// A default, or the input as a whole.
    #[default]
    Nowhere,
}

/// One fault in an input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub file: String,
    pub at: At,
    /// The field's path, such as `networking.podSubnet`, or empty.
    pub field: String,
    pub message: String,
}

impl Problem {
    pub fn new(file: &str, at: At, field: &str, message: impl Into<String>) -> Self {
        // A key with `=` in it is a whole setting, pasted with its value.
        Self {
            file: file.into(),
            at,
            field: redact(field.split_once('=').map_or(field, |(name, _)| name)),
            message: redact(&message.into()),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.at {
            At::Flag(flag) => return write!(f, "--{flag}: {}", self.message),
            At::Line(line) => write!(f, "{}:{line}: ", self.file)?,
            At::Nowhere if self.file.is_empty() => {}
            At::Nowhere => write!(f, "{}: ", self.file)?,
        }
        if !self.field.is_empty() {
            write!(f, "{}: ", self.field)?;
        }
        f.write_str(&self.message)
    }
}

/// Every fault of an input, so that the user can repair them in one go.
#[derive(Clone, Debug, Default, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    /// Gives `value` when nothing is wrong.
    pub fn or<T>(mut self, value: T) -> Result<T, Self> {
        self.0.sort_by(|a, b| (&a.file, a.at).cmp(&(&b.file, b.at)));
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

/// A sentence that names the choice that `word` was probably meant to be.
pub(crate) fn suggestion<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>) -> String {
    let word = word.to_lowercase();
    let score = |choice: &str| strsim::jaro_winkler(&word, &choice.to_lowercase());
    match choices.into_iter().max_by(|a, b| score(a).total_cmp(&score(b))) {
        Some(choice) if score(choice) > 0.8 => format!(" Did you mean `{choice}`?"),
        _ => String::new(),
    }
}
