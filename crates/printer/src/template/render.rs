//! Runs a template's nodes over a value.

use serde_json::Value;

use super::{
    functions::{Function, is_true},
    printf::plain,
    syntax::{BlockKind, Expression, Node, Pipeline},
};
use crate::json::kind;

pub fn template(nodes: &[Node], value: &Value, allow_missing: bool) -> Result<String, String> {
    let mut renderer = Renderer { out: String::new(), variables: vec![(String::new(), value.clone())], allow_missing };
    renderer.nodes(nodes, value)?;
    Ok(renderer.out)
}

struct Renderer {
    out: String,
    /// The innermost come last. The first is `$`, whose name is empty.
    variables: Vec<(String, Value)>,
    allow_missing: bool,
}

impl Renderer {
    fn nodes(&mut self, nodes: &[Node], dot: &Value) -> Result<(), String> {
        for node in nodes {
            match node {
                Node::Text(text) => self.out.push_str(text),
                Node::Action(pipeline) => match self.evaluate(&pipeline.value, dot)? {
                    value if !pipeline.variables.is_empty() => self.bind(pipeline, [value])?,
                    Value::Null => self.out.push_str("<no value>"),
                    value => self.out.push_str(&plain(&value)),
                },
                Node::Block { kind, head, body, otherwise } => {
                    let outer = self.variables.len();
                    let value = self.evaluate(&head.value, dot)?;
                    self.bind(head, [value.clone()])?;
                    match kind {
                        _ if !is_true(&value) => self.nodes(otherwise, dot)?,
                        BlockKind::If => self.nodes(body, dot)?,
                        BlockKind::With => self.nodes(body, &value)?,
                        BlockKind::Range => self.range(head, body, value)?,
                    }
                    self.variables.truncate(outer);
                }
            }
        }
        Ok(())
    }

    fn range(&mut self, head: &Pipeline, body: &[Node], value: Value) -> Result<(), String> {
        let pairs: Vec<(Value, Value)> = match value {
            Value::Array(items) => items.into_iter().enumerate().map(|(index, item)| (index.into(), item)).collect(),
            Value::Object(map) => map.into_iter().map(|(key, item)| (key.into(), item)).collect(),
            other => return Err(format!("`range` needs a list or a map, but found {}", kind(&other))),
        };
        let outer = self.variables.len();
        for (key, item) in pairs {
            self.bind(head, [item.clone(), key])?;
            self.nodes(body, &item)?;
            self.variables.truncate(outer);
        }
        Ok(())
    }

    /// `values` go to the variables from the last one back, because a range's lone variable takes the item.
    fn bind(&mut self, pipeline: &Pipeline, values: impl IntoIterator<Item = Value>) -> Result<(), String> {
        for (name, value) in pipeline.variables.iter().rev().zip(values) {
            if pipeline.declares {
                self.variables.push((name.clone(), value));
            } else {
                *self.variable(name)? = value;
            }
        }
        Ok(())
    }

    fn variable(&mut self, name: &str) -> Result<&mut Value, String> {
        let found = self.variables.iter_mut().rfind(|(known, _)| known == name);
        found.map(|(_, value)| value).ok_or_else(|| format!("the variable ${name} is not defined"))
    }

    fn evaluate(&mut self, expression: &Expression, dot: &Value) -> Result<Value, String> {
        match expression {
            Expression::Dot => Ok(dot.clone()),
            Expression::Literal(value) => Ok(value.clone()),
            Expression::Variable(name) => self.variable(name).cloned(),
            Expression::Fields(base, names) => {
                let base = self.evaluate(base, dot)?;
                names.iter().try_fold(&base, |value, name| self.field(value, name)).cloned()
            }
            Expression::Call(function, arguments) => {
                let mut values = Vec::new();
                for argument in arguments {
                    let value = self.evaluate(argument, dot)?;
                    // What `and` and `or` do not need is not evaluated, so one test can guard the next.
                    if *function == if is_true(&value) { Function::Or } else { Function::And } {
                        return Ok(value);
                    }
                    values.push(value);
                }
                function.call(&values)
            }
        }
    }

    fn field<'a>(&self, value: &'a Value, name: &str) -> Result<&'a Value, String> {
        match (value, value.get(name)) {
            (_, Some(found)) => Ok(found),
            (Value::Object(_) | Value::Null, None) if self.allow_missing => Ok(&Value::Null),
            _ => Err(format!("there is no field {name:?} in {}", kind(value))),
        }
    }
}
