//! From a Go template's text to its nodes.

use serde_json::Value;

use super::{
    functions::Function,
    syntax::{BlockKind, Expression, Node, Pipeline},
};
use crate::cursor::Cursor;

/// What ended a run of nodes. After `Else` the cursor is still inside the action, where an `if` may follow.
#[derive(PartialEq)]
enum Stop {
    Finished,
    Else,
    End,
}

pub fn template(text: &str) -> Result<Vec<Node>, String> {
    match nodes(&mut Cursor::new(text))? {
        (nodes, Stop::Finished) => Ok(nodes),
        _ => Err("an `{{else}}` or `{{end}}` has no `if`, `with` or `range`".into()),
    }
}

fn nodes(cursor: &mut Cursor) -> Result<(Vec<Node>, Stop), String> {
    let mut found = Vec::new();
    loop {
        let text = cursor.take_until("{{");
        let opened = cursor.eat("{{");
        // Without the space, the dash is a number's sign.
        let trims =
            cursor.rest.strip_prefix('-').is_some_and(|rest| rest.starts_with(char::is_whitespace)) && cursor.eat("-");
        found.push(Node::Text(if trims { text.trim_end() } else { text }.into()));
        cursor.skip_space();
        if !opened {
            return Ok((found, Stop::Finished));
        } else if cursor.eat_word("else") {
            return Ok((found, Stop::Else));
        } else if cursor.eat_word("end") {
            return close(cursor).map(|()| (found, Stop::End));
        } else if cursor.eat("/*") {
            cursor.take_until("*/");
            cursor.expect("*/")?;
            close(cursor)?;
        } else if let Some(block) = block(cursor)? {
            found.push(block);
        } else {
            found.push(Node::Action(pipeline(cursor, 1)?));
        }
    }
}

fn close(cursor: &mut Cursor) -> Result<(), String> {
    cursor.skip_space();
    if cursor.eat("-}}") {
        cursor.skip_space();
        return Ok(());
    }
    cursor.expect("}}")
}

/// An `if`, `with` or `range` up to its `end`, if one starts here.
fn block(cursor: &mut Cursor) -> Result<Option<Node>, String> {
    cursor.skip_space();
    let kinds = [("if", BlockKind::If), ("with", BlockKind::With), ("range", BlockKind::Range)];
    let Some((word, kind)) = kinds.into_iter().find(|(word, _)| cursor.eat_word(word)) else { return Ok(None) };
    cursor.descend()?;
    let head = pipeline(cursor, if kind == BlockKind::Range { 2 } else { 1 })?;
    let (body, stop) = nodes(cursor)?;
    let (otherwise, stop) = if stop != Stop::Else {
        (Vec::new(), stop)
    } else if let Some(chained) = block(cursor)? {
        (vec![chained], Stop::End)
    } else {
        close(cursor)?;
        nodes(cursor)?
    };
    cursor.ascend();
    match stop {
        Stop::End => Ok(Some(Node::Block { kind, head, body, otherwise })),
        _ => Err(format!("`{word}` needs an `{{{{end}}}}`")),
    }
}

/// The rest of an action, with its closing braces.
fn pipeline(cursor: &mut Cursor, most_variables: usize) -> Result<Pipeline, String> {
    let start = cursor.rest;
    let mut variables = Vec::new();
    cursor.skip_space();
    while variables.len() < most_variables && (variables.is_empty() || cursor.eat(",")) && cursor.expect("$").is_ok() {
        variables.push(cursor.word().to_owned());
        cursor.skip_space();
    }
    let declares = cursor.eat(":=");
    if variables.is_empty() || !(declares || cursor.eat("=")) {
        cursor.rest = start;
        variables.clear();
    }
    let value = stages(cursor, None)?;
    close(cursor)?;
    Ok(Pipeline { variables, declares, value })
}

/// Commands with `|` between them, the first of which is given `piped` as its last argument.
fn stages(cursor: &mut Cursor, piped: Option<Expression>) -> Result<Expression, String> {
    cursor.descend()?;
    cursor.skip_space();
    let mut value = operand(cursor)?;
    if let Expression::Call(_, arguments) = &mut value
        && arguments.is_empty()
    {
        cursor.skip_space();
        while !["|", ")", "}}", "-}}"].iter().any(|mark| cursor.rest.starts_with(mark)) {
            arguments.push(operand(cursor)?);
            cursor.skip_space();
        }
        arguments.extend(piped);
    } else if piped.is_some() {
        return Err("only a function can follow a `|`".into());
    }
    cursor.skip_space();
    let value = if cursor.eat("|") { stages(cursor, Some(value))? } else { value };
    cursor.ascend();
    Ok(value)
}

fn operand(cursor: &mut Cursor) -> Result<Expression, String> {
    if let Some(value) = cursor.literal(['"', '`'])? {
        return Ok(Expression::Literal(value));
    }
    let base = if cursor.eat("$") {
        Expression::Variable(cursor.word().into())
    } else if cursor.eat("(") {
        let inner = stages(cursor, None)?;
        cursor.expect(")")?;
        inner
    } else if cursor.peek() == Some('.') {
        Expression::Dot
    } else {
        return match cursor.word() {
            "" => Err(cursor.expected("a value")),
            "nil" => Ok(Expression::Literal(Value::Null)),
            name => Ok(Expression::Call(Function::named(name)?, Vec::new())),
        };
    };
    let mut fields = Vec::new();
    while cursor.eat(".") {
        match cursor.word() {
            "" if fields.is_empty() && base == Expression::Dot => break,
            "" => return Err(cursor.expected("a field's name")),
            name => fields.push(name.to_owned()),
        }
    }
    Ok(Expression::Fields(base.into(), fields))
}
