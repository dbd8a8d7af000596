//! YAML as Kubernetes reads it (version 1.1 scalars), with the line of every value.

mod encoding;
mod read;
mod scalar;
mod write;

pub use encoding::{MAX_BYTES, decode};
pub use read::{Repeats, read, read_with};
use serde_json::Value;
pub use write::{write, write_all};

use crate::{At, Problem};

/// A value and where it stands.
#[derive(Clone, Debug, PartialEq)]
pub struct Tree {
    pub at: At,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Null,
    /// `plain` text had no quotes, so it may mean a number or a boolean.
    Scalar {
        text: String,
        plain: bool,
    },
    List(Vec<Tree>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: String,
    pub at: At,
    pub value: Tree,
}

impl Tree {
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries().iter().find(|entry| entry.key == key).map(|entry| &entry.value)
    }

    /// The value at a path such as `nodes[2].labels.example.com/rack`. A key may hold dots.
    pub(crate) fn find(&self, path: &str) -> Option<&Self> {
        if path.is_empty() {
            return Some(self);
        }
        if let Some((index, rest)) = path.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            return self.items().get(index.parse::<usize>().ok()?)?.find(rest);
        }
        let path = path.strip_prefix('.').unwrap_or(path);
        self.entries().iter().find_map(|entry| {
            let rest = path.strip_prefix(&entry.key).filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']))?;
            entry.value.find(rest)
        })
    }

    /// The entries of a map, or none.
    pub fn entries(&self) -> &[Entry] {
        if let Content::Map(entries) = &self.content { entries } else { &[] }
    }

    /// The items of a list, or none.
    pub fn items(&self) -> &[Self] {
        if let Content::List(items) = &self.content { items } else { &[] }
    }

    pub fn text(&self) -> Option<&str> {
        if let Content::Scalar { text, .. } = &self.content { Some(text) } else { None }
    }

    /// The tree of a document that kadm has made.
    pub(crate) fn from_json(value: &Value) -> Self {
        let entry = |(key, value): (&String, &Value)| Entry {
            key: key.clone(),
            at: At::Nowhere,
            value: Self::from_json(value),
        };
        let content = match value {
            Value::Null => Content::Null,
            Value::String(text) => Content::Scalar { text: text.clone(), plain: false },
            Value::Bool(_) | Value::Number(_) => Content::Scalar { text: value.to_string(), plain: true },
            Value::Array(items) => Content::List(items.iter().map(Self::from_json).collect()),
            Value::Object(fields) => Content::Map(fields.iter().map(entry).collect()),
        };
        Self { at: At::Nowhere, content }
    }

    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Null => Value::Null,
            Content::Scalar { text, plain: true } => scalar::resolve(text),
            Content::Scalar { text, plain: false } => text.as_str().into(),
            Content::List(items) => items.iter().map(Self::to_json).collect(),
            Content::Map(entries) => entries.iter().map(|entry| (entry.key.clone(), entry.value.to_json())).collect(),
        }
    }
}

/// Reads a file that holds exactly one document.
pub fn read_one(file: &str, bytes: &[u8]) -> Result<Value, Problem> {
    match read(file, bytes)?.as_slice() {
        [only] => Ok(only.to_json()),
        [] => Err(Problem::new(file, At::Nowhere, "", "the file is empty")),
        [_, second, ..] => Err(Problem::new(file, second.at, "", "a second document starts here; only one is allowed")),
    }
}
