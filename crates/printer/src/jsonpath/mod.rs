//! kubectl's dialect of JSONPath: text with `{…}` expressions in it.

mod parse;
mod select;
mod syntax;

use serde_json::Value;

use self::syntax::Node;
use crate::json;

/// A parsed JSONPath template.
#[derive(Clone, Debug, PartialEq)]
pub struct JsonPath(Vec<Node>);

impl JsonPath {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        parse::template(text).map(Self)
    }

    pub(crate) fn text(&self, value: &Value, allow_missing: bool) -> Result<String, String> {
        let word = |value: &&Value| value.as_str().map_or_else(|| json::compact(value), str::to_owned);
        let groups = evaluate(&self.0, value, allow_missing)?;
        Ok(groups.iter().map(|group| group.iter().map(word).collect::<Vec<_>>().join(" ")).collect())
    }

    pub(crate) fn json(&self, value: &Value, allow_missing: bool) -> Result<String, String> {
        Ok(evaluate(&self.0, value, allow_missing)?.iter().map(json::indented).collect())
    }
}

/// What each printing node found, in order.
fn evaluate<'a>(nodes: &'a [Node], value: &'a Value, allow_missing: bool) -> Result<Vec<Vec<&'a Value>>, String> {
    let mut groups = Vec::new();
    for node in nodes {
        match node {
            Node::Print(path) => groups.push(select::path(path, vec![value], allow_missing)?),
            Node::Range(path, body) => {
                for item in select::path(path, vec![value], allow_missing)? {
                    groups.extend(evaluate(body, item, allow_missing)?);
                }
            }
        }
    }
    Ok(groups)
}
