//! The comparisons that JSONPath filters and templates share.

use std::cmp::Ordering;

use serde_json::Value;

use crate::json::kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    /// As in Go, values of different types are an error rather than unequal, which catches a number put in quotes.
    pub fn holds(self, left: &Value, right: &Value) -> Result<bool, String> {
        let order = match (left, right) {
            (Value::String(a), Value::String(b)) => a.cmp(b),
            (Value::Number(a), Value::Number(b)) => match (a.as_i128(), b.as_i128()) {
                (Some(a), Some(b)) => a.cmp(&b),
                _ => a.as_f64().partial_cmp(&b.as_f64()).unwrap_or(Ordering::Equal),
            },
            (Value::Bool(_), Value::Bool(_)) | (Value::Null, _) | (_, Value::Null)
                if matches!(self, Self::Equal | Self::Unequal) =>
            {
                return Ok((left == right) == (self == Self::Equal));
            }
            _ => return Err(format!("cannot compare {} with {}", kind(left), kind(right))),
        };
        Ok(match self {
            Self::Equal => order.is_eq(),
            Self::Unequal => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::AtLeast => order.is_ge(),
        })
    }
}
