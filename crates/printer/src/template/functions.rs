//! The functions that a template can call.

use serde_json::Value;

use super::printf::{plain, printf};
use crate::{compare::Comparison, json::kind};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    And,
    Or,
    Not,
    Len,
    Index,
    Compare(Comparison),
    Print,
    Printf,
    Println,
}

const NAMES: [(&str, Function); 14] = [
    ("and", Function::And),
    ("or", Function::Or),
    ("not", Function::Not),
    ("len", Function::Len),
    ("index", Function::Index),
    ("eq", Function::Compare(Comparison::Equal)),
    ("ne", Function::Compare(Comparison::Unequal)),
    ("lt", Function::Compare(Comparison::Less)),
    ("le", Function::Compare(Comparison::AtMost)),
    ("gt", Function::Compare(Comparison::Greater)),
    ("ge", Function::Compare(Comparison::AtLeast)),
    ("print", Function::Print),
    ("printf", Function::Printf),
    ("println", Function::Println),
];

impl Function {
    pub fn named(name: &str) -> Result<Self, String> {
        NAMES.into_iter().find(|(known, _)| *known == name).map(|(_, function)| function).ok_or_else(|| {
            format!(
                "kadm's templates have no `{name}`; they have if, with, range, {}",
                NAMES.map(|(name, _)| name).join(", ")
            )
        })
    }

    /// `and` and `or` come here only when no argument decided them early.
    pub fn call(self, arguments: &[Value]) -> Result<Value, String> {
        Ok(match (self, arguments) {
            (Self::And | Self::Or, [.., last]) => last.clone(),
            (Self::Not, [value]) => (!is_true(value)).into(),
            (Self::Len, [Value::String(text)]) => text.len().into(),
            (Self::Len, [Value::Array(items)]) => items.len().into(),
            (Self::Len, [Value::Object(map)]) => map.len().into(),
            (Self::Index, [value, keys @ ..]) => keys.iter().try_fold(value, index)?.clone(),
            (Self::Compare(comparison), [left, right]) => comparison.holds(left, right)?.into(),
            (Self::Compare(Comparison::Equal), [left, choices @ ..]) if !choices.is_empty() => {
                let any = |found: bool, choice| if found { Ok(true) } else { Comparison::Equal.holds(left, choice) };
                choices.iter().try_fold(false, any)?.into()
            }
            (Self::Print, _) => print(arguments).into(),
            (Self::Printf, [Value::String(format), values @ ..]) => printf(format, values)?.into(),
            (Self::Println, _) => (arguments.iter().map(plain).collect::<Vec<_>>().join(" ") + "\n").into(),
            _ => {
                let name = NAMES.into_iter().find(|(_, function)| *function == self).map_or("", |(name, _)| name);
                let given: Vec<_> = arguments.iter().map(kind).collect();
                return Err(format!("`{name}` cannot take the arguments ({})", given.join(", ")));
            }
        })
    }
}

pub fn is_true(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(value) => *value,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(map) => !map.is_empty(),
    }
}

fn index<'a>(value: &'a Value, key: &Value) -> Result<&'a Value, String> {
    match (value, key) {
        (Value::Object(_), Value::String(key)) => Ok(&value[key]),
        (Value::Array(items), Value::Number(index)) => {
            let item = index.as_u64().and_then(|index| items.get(usize::try_from(index).ok()?));
            item.ok_or_else(|| format!("index {index} is outside a list of {}", items.len()))
        }
        _ => Err(format!("cannot index {} with {}", kind(value), kind(key))),
    }
}

/// Go puts a space between two values only when neither is text.
fn print(values: &[Value]) -> String {
    let space = |index: usize| index > 0 && !values[index - 1].is_string() && !values[index].is_string();
    values
        .iter()
        .enumerate()
        .map(|(index, value)| format!("{}{}", if space(index) { " " } else { "" }, plain(value)))
        .collect()
}
