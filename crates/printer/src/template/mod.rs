//! The part of Go's `text/template` that output templates use. The rest is refused by name when it is parsed.

mod functions;
mod parse;
mod printf;
mod render;
mod syntax;

use serde_json::Value;
use syntax::Node;

/// A parsed Go template.
#[derive(Clone, Debug, PartialEq)]
pub struct Template(Vec<Node>);

impl Template {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        parse::template(text).map(Self)
    }

    pub(crate) fn render(&self, value: &Value, allow_missing: bool) -> Result<String, String> {
        render::template(&self.0, value, allow_missing)
    }
}
