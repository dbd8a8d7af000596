//! The shape of each document, and the check of a file against it.
//!
//! serde stops at the first fault and knows no lines, so a file is checked against its shape first. What comes out is
//! clean v1beta4 JSON that serde cannot refuse.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
};

use serde_json::{Map, Value, json};

use crate::{
    At, Invalid, Port, Problem, invalid,
    problem::suggestion,
    yaml::{Content, Tree},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiVersion {
    V1beta3,
    V1beta4,
}

impl ApiVersion {
    pub fn name(self) -> &'static str {
        match self {
            Self::V1beta3 => "kubeadm.k8s.io/v1beta3",
            Self::V1beta4 => "kubeadm.k8s.io/v1beta4",
        }
    }
}

pub enum Shape {
    Text,
    Parsed(fn(&str) -> Result<(), Invalid>),
    OneOf(&'static [&'static str]),
    Bool,
    Integer {
        min: i64,
        max: i64,
    },
    /// Anything, passed on as it is.
    Any,
    /// A map in v1beta3, and a list of names and values in v1beta4.
    Arguments(Box<Shape>),
    List(Box<Shape>),
    Map(Box<Shape>),
    Section(Vec<Field>),
}

pub struct Field {
    pub name: &'static str,
    pub doc: &'static str,
    pub shape: Shape,
    pub required: bool,
    /// The only version that has this field.
    pub only: Option<ApiVersion>,
}

pub trait Shaped {
    fn shape() -> Shape;
}

macro_rules! shaped {
    ($($name:ty => $shape:expr,)+) => { $(impl Shaped for $name { fn shape() -> Shape { $shape } })+ };
}

shaped! {
    String => Shape::Text,
    bool => Shape::Bool,
    Value => Shape::Any,
    u16 => Shape::Integer { min: 0, max: 65535 },
    Port => Shape::Integer { min: 1, max: 65535 },
    IpAddr => Shape::Parsed(|text| text.parse::<IpAddr>().map(drop).or_else(|_| invalid(format!("{text:?} is not an IP address")))),
    jiff::Timestamp => Shape::Parsed(|text| {
        text.parse::<jiff::Timestamp>().map(drop).or_else(|_| invalid(format!("{text:?} is not a time like 2030-01-31T12:00:00Z")))
    }),
}

impl<T: Shaped> Shaped for Option<T> {
    fn shape() -> Shape {
        T::shape()
    }
}

impl<T: Shaped> Shaped for Vec<T> {
    fn shape() -> Shape {
        Shape::List(Box::new(T::shape()))
    }
}

impl<T: Shaped> Shaped for BTreeMap<String, T> {
    fn shape() -> Shape {
        Shape::Map(Box::new(T::shape()))
    }
}

/// What checking a file has found so far.
#[derive(Default)]
pub struct Findings {
    pub file: String,
    pub errors: Vec<Problem>,
    pub unknown: Vec<Problem>,
    /// None for a reader that keeps the tree, and finds its lines there. A large file has too many fields to list.
    pub places: Option<Places>,
}

/// Where the fields of one document stand.
#[derive(Clone, Debug, Default)]
pub struct Places {
    /// Each field that was given, be it right or wrong, by its path as written.
    pub given: HashMap<String, At>,
    /// The path as written of each item of a clean list, which lacks the wrong items and may have been a map.
    pub written: HashMap<String, String>,
}

impl Findings {
    pub fn error(&mut self, at: At, path: &str, message: impl Into<String>) -> Option<Value> {
        self.errors.push(Problem::new(&self.file, at, path, message));
        None
    }

    pub fn note(&mut self, path: &str, at: At) {
        if let Some(places) = &mut self.places {
            places.given.insert(path.into(), at);
        }
    }

    /// The clean value, or none when it is unset or wrong. As in Go, null and empty text mean unset.
    pub fn check(&mut self, tree: &Tree, shape: &Shape, path: &str, version: ApiVersion) -> Option<Value> {
        if tree.content == Content::Null || (tree.text() == Some("") && !matches!(shape, Shape::Text)) {
            return None;
        }
        self.note(path, tree.at);
        match (shape, &tree.content) {
            (Shape::Any, _) => Some(tree.to_json()),
            (Shape::Arguments(list), _) => self.arguments(tree, list, path, version),
            (Shape::Text, Content::Scalar { text, .. }) => Some(text.as_str().into()),
            (Shape::Parsed(parse), Content::Scalar { text, .. }) => match parse(text) {
                Ok(()) => Some(text.as_str().into()),
                Err(Invalid(message)) => self.error(tree.at, path, message),
            },
            (Shape::OneOf(words), Content::Scalar { text, .. }) if words.contains(&text.as_str()) => {
                Some(text.as_str().into())
            }
            (Shape::OneOf(words), Content::Scalar { text, .. }) => {
                let hint = suggestion(text, words.iter().copied());
                self.error(tree.at, path, format!("{text:?} is not one of {}.{hint}", words.join(", ")))
            }
            (Shape::Bool, Content::Scalar { text, .. }) => match (tree.to_json(), text.parse::<bool>()) {
                (Value::Bool(value), _) | (_, Ok(value)) => Some(value.into()),
                _ => self.error(tree.at, path, format!("{text:?} must be true or false")),
            },
            (Shape::Integer { min, max }, Content::Scalar { text, .. }) => {
                // Programs that keep every number as a float write `8443.0`.
                let whole = tree.to_json().as_f64().filter(|number| number.fract() == 0.0);
                match whole.map(|number| number as i64).or_else(|| text.parse().ok()) {
                    Some(number) if (*min..=*max).contains(&number) => Some(number.into()),
                    Some(0) => None,
                    _ => self.error(tree.at, path, format!("{text:?} must be a whole number from {min} to {max}")),
                }
            }
            (Shape::List(inner), Content::List(items)) => {
                let mut clean = Vec::new();
                for (index, item) in items.iter().enumerate() {
                    let written = format!("{path}[{index}]");
                    if let Some(value) = self.item(item, inner, &written, version) {
                        self.keep(&mut clean, path, written, value);
                    }
                }
                Some(clean.into())
            }
            (Shape::Map(inner), Content::Map(entries)) => {
                let pairs = entries.iter().filter_map(|entry| {
                    Some((
                        entry.key.clone(),
                        self.check(&entry.value, inner, &format!("{path}.{}", entry.key), version)?,
                    ))
                });
                Some(pairs.collect())
            }
            (Shape::Section(fields), Content::Map(_)) => self.section(tree, fields, path, version),
            (Shape::List(_), _) => self.error(tree.at, path, "this must be a list, with `- ` before each item"),
            (Shape::Map(_) | Shape::Section(_), _) => {
                self.error(tree.at, path, "this must be a map of `name: value` lines")
            }
            _ => {
                self.error(tree.at, path, "this must be a single value; put it in quotes if it holds `: `, `[` or `{`")
            }
        }
    }

    fn keep(&mut self, list: &mut Vec<Value>, path: &str, written: String, item: Value) {
        if let Some(places) = &mut self.places {
            places.written.insert(format!("{path}[{}]", list.len()), written);
        }
        list.push(item);
    }

    fn item(&mut self, item: &Tree, shape: &Shape, path: &str, version: ApiVersion) -> Option<Value> {
        if item.content == Content::Null || (item.text() == Some("") && !matches!(shape, Shape::Text)) {
            return self.error(item.at, path, "this item is empty; fill it in or remove it");
        }
        self.check(item, shape, path, version)
    }

    fn section(&mut self, tree: &Tree, fields: &[Field], path: &str, version: ApiVersion) -> Option<Value> {
        let child = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
        let errors_before = self.errors.len();
        let mut clean = Map::new();
        for entry in tree.entries() {
            let path = child(&entry.key);
            let message = match fields.iter().find(|field| field.name == entry.key) {
                Some(Field { only: Some(only), .. }) if *only != version && !is_from_flag(&entry.value) => {
                    format!("unknown field; only {} has it.", only.name())
                }
                Some(field) => {
                    let value = self.check(&entry.value, &field.shape, &path, version);
                    clean.extend(
                        value
                            .filter(|value| value != "" || field.name == "value")
                            .map(|value| (entry.key.clone(), value)),
                    );
                    continue;
                }
                None => format!("unknown field.{}", suggestion(&entry.key, fields.iter().map(|field| field.name))),
            };
            self.unknown.push(Problem::new(&self.file, entry.at, &path, message));
        }
        let mut complete = true;
        for field in fields.iter().filter(|field| field.required && !clean.contains_key(field.name)) {
            complete = false;
            let path = child(field.name);
            if !self.errors[errors_before..].iter().any(|error| error.field == path) {
                self.error(tree.at, &path, "this field is required; add it");
            }
        }
        complete.then(|| clean.into())
    }

    fn arguments(&mut self, tree: &Tree, list: &Shape, path: &str, version: ApiVersion) -> Option<Value> {
        match (version, &tree.content) {
            (ApiVersion::V1beta4, Content::List(_)) => self.check(tree, list, path, version),
            (_, Content::Map(entries)) if version == ApiVersion::V1beta3 || is_from_flag(tree) => {
                let mut sorted: Vec<_> = entries.iter().collect();
                sorted.sort_by_key(|entry| &entry.key);
                let mut clean = Vec::new();
                for entry in sorted {
                    let written = format!("{path}.{}", entry.key);
                    if let Err(Invalid(message)) = entry.key.parse::<crate::FlagName>() {
                        self.error(entry.at, &written, message);
                        continue;
                    }
                    let value = self.check(&entry.value, &Shape::Text, &written, version).unwrap_or("".into());
                    if let Some(places) = &mut self.places {
                        places.given.entry(written.clone()).or_insert(entry.at);
                    }
                    self.keep(&mut clean, path, written, json!({"name": entry.key, "value": value}));
                }
                Some(clean.into())
            }
            (ApiVersion::V1beta4, _) => {
                self.error(tree.at, path, "in v1beta4 this is a list:\n  - name: audit-log-maxage\n    value: \"30\"")
            }
            (ApiVersion::V1beta3, _) => {
                self.error(tree.at, path, "in v1beta3 this is a map:\n  audit-log-maxage: \"30\"")
            }
        }
    }
}

/// A flag means the same whichever version the file has.
fn is_from_flag(tree: &Tree) -> bool {
    matches!(tree.at, At::Flag(_))
}
