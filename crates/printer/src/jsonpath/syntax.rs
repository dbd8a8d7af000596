//! The parts of a parsed template.

use serde_json::Value;

use crate::compare::Comparison;

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Print(Vec<Step>),
    Range(Vec<Step>, Vec<Node>),
}

/// Turns the values found so far into the next ones.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Literal(Value),
    Field(String),
    Children,
    /// Each value, and every list and map below it.
    Descend,
    Index(i64),
    Slice {
        start: Option<i64>,
        end: Option<i64>,
        stride: usize,
    },
    Union(Vec<Vec<Step>>),
    /// The items for which the path finds something that passes the comparison, if there is one.
    Filter(Vec<Step>, Option<(Comparison, Vec<Step>)>),
}
