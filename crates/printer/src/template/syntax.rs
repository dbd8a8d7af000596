//! The parts of a parsed template.

use serde_json::Value;

use super::functions::Function;

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Text(String),
    Action(Pipeline),
    Block { kind: BlockKind, head: Pipeline, body: Vec<Node>, otherwise: Vec<Node> },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BlockKind {
    If,
    With,
    Range,
}

/// An expression, and the variables that take its value.
#[derive(Clone, Debug, PartialEq)]
pub struct Pipeline {
    pub variables: Vec<String>,
    /// Whether the variables are new (`:=`) rather than assigned (`=`).
    pub declares: bool,
    pub value: Expression,
}

/// `a | f b` has no form of its own: it is the call `f b a`.
#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    Dot,
    Literal(Value),
    Variable(String),
    Fields(Box<Expression>, Vec<String>),
    Call(Function, Vec<Expression>),
}
