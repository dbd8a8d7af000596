//! The part of Go's `text/template` that output templates use. The rest is refused by name when it is parsed.

mod functions;
mod parse;
mod printf;
mod render;

use functions::Function;
use serde_json::Value;

/// A parsed Go template.
#[derive(Clone, Debug, PartialEq)]
pub struct Template(Vec<Node>);

#[derive(Clone, Debug, PartialEq)]
enum Node {
    Text(String),
    Action(Pipeline),
    Block { kind: BlockKind, head: Pipeline, body: Vec<Node>, otherwise: Vec<Node> },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum BlockKind {
    If,
    With,
    Range,
}

/// An expression, and the variables that take its value.
#[derive(Clone, Debug, PartialEq)]
struct Pipeline {
    variables: Vec<String>,
    /// Whether the variables are new (`:=`) rather than assigned (`=`).
    declares: bool,
    value: Expression,
}

/// `a | f b` has no form of its own: it is the call `f b a`.
#[derive(Clone, Debug, PartialEq)]
enum Expression {
    Dot,
    Literal(Value),
    Variable(String),
    Fields(Box<Expression>, Vec<String>),
    Call(Function, Vec<Expression>),
}

impl Template {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        parse::template(text).map(Self)
    }

    pub(crate) fn render(&self, value: &Value, allow_missing: bool) -> Result<String, String> {
        render::template(&self.0, value, allow_missing)
    }
}
