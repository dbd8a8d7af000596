//! From a JSONPath template's text to its nodes.

use super::syntax::{Node, Step};
use crate::{compare::Comparison, cursor::Cursor};

/// The two-character signs come first, because each starts with a shorter one.
const SIGNS: [(&str, Comparison); 6] = [
    ("==", Comparison::Equal),
    ("!=", Comparison::Unequal),
    ("<=", Comparison::AtMost),
    (">=", Comparison::AtLeast),
    ("<", Comparison::Less),
    (">", Comparison::Greater),
];

pub fn template(text: &str) -> Result<Vec<Node>, String> {
    nodes(&mut Cursor::new(text), false)
}

/// Reads up to an `{end}`. kubectl lets the last one be left out, so the end of the template closes a range too.
fn nodes(cursor: &mut Cursor, in_range: bool) -> Result<Vec<Node>, String> {
    let mut found = Vec::new();
    loop {
        let text = cursor.take_until("{");
        if !text.is_empty() {
            found.push(Node::Print(vec![Step::Literal(text.into())]));
        }
        if !cursor.eat("{") {
            return Ok(found);
        }
        cursor.skip_space();
        if cursor.eat_word("end") {
            cursor.expect("}")?;
            return if in_range { Ok(found) } else { Err("an `{end}` has no `{range}`".into()) };
        }
        let is_range = cursor.eat_word("range");
        let path = path(cursor)?;
        cursor.expect("}")?;
        cursor.descend()?;
        found.push(if is_range { Node::Range(path, nodes(cursor, true)?) } else { Node::Print(path) });
        cursor.ascend();
    }
}

fn path(cursor: &mut Cursor) -> Result<Vec<Step>, String> {
    let mut steps = Vec::new();
    loop {
        // To kubectl, `$` is the current value just as `@` is, even inside a range.
        cursor.take_while(|c| c.is_whitespace() || c == '$' || c == '@');
        if cursor.eat("..") {
            steps.push(Step::Descend);
            steps.extend(field(cursor));
        } else if cursor.eat(".") {
            steps.extend(field(cursor));
        } else if cursor.eat("[") {
            steps.push(if cursor.eat("?(") { filter(cursor)? } else { union(cursor)? });
            cursor.expect("]")?;
        } else if let Some(value) = cursor.literal(['"', '\''])? {
            steps.push(Step::Literal(value));
        } else if cursor.peek().is_some_and(char::is_alphabetic) {
            return Err(cursor.expected("a `.` before the field"));
        } else {
            return Ok(steps);
        }
    }
}

fn field(cursor: &mut Cursor) -> Option<Step> {
    if cursor.eat("*") {
        return Some(Step::Children);
    }
    let name = name(cursor, |c| c.is_whitespace() || ".,[]{}$@)=!<>".contains(c));
    (!name.is_empty()).then_some(Step::Field(name))
}

/// A backslash lets a name hold a character that would end it.
fn name(cursor: &mut Cursor, ends: fn(char) -> bool) -> String {
    let mut name = String::new();
    loop {
        name.push_str(cursor.take_while(|c| c != '\\' && !ends(c)));
        if !cursor.eat("\\") {
            return name;
        }
        name.extend(cursor.take_char());
    }
}

fn filter(cursor: &mut Cursor) -> Result<Step, String> {
    cursor.descend()?;
    let left = path(cursor)?;
    let test = match SIGNS.into_iter().find(|(sign, _)| cursor.eat(sign)) {
        Some((_, comparison)) => Some((comparison, path(cursor)?)),
        None => None,
    };
    cursor.ascend();
    cursor.expect(")")?;
    Ok(Step::Filter(left, test))
}

fn union(cursor: &mut Cursor) -> Result<Step, String> {
    let mut members = Vec::new();
    loop {
        cursor.skip_space();
        members.push(if cursor.eat("'") { quoted_fields(cursor)? } else { vec![slice(cursor)?] });
        cursor.skip_space();
        if !cursor.eat(",") {
            return Ok(Step::Union(members));
        }
    }
}

/// Dots separate fields even inside quotes, and scripts written for kubectl rely on it.
fn quoted_fields(cursor: &mut Cursor) -> Result<Vec<Step>, String> {
    let mut steps = Vec::new();
    loop {
        steps.push(Step::Field(name(cursor, |c| c == '.' || c == '\'')));
        if !cursor.eat(".") {
            return cursor.expect("'").map(|()| steps);
        }
    }
}

fn slice(cursor: &mut Cursor) -> Result<Step, String> {
    if cursor.eat("*") {
        return Ok(Step::Slice { start: None, end: None, stride: 1 });
    }
    let number = |part: &str| match part {
        "" => Ok(None),
        _ => part.parse().map(Some).map_err(|_| format!("{part:?} is not an index")),
    };
    let text = cursor.take_while(|c| c.is_ascii_digit() || c == '-' || c == ':');
    match text.split(':').map(number).collect::<Result<Vec<_>, _>>()?[..] {
        [Some(index)] => Ok(Step::Index(index)),
        [start, end] | [start, end, None] => Ok(Step::Slice { start, end, stride: 1 }),
        [start, end, Some(stride @ 1..)] => {
            Ok(Step::Slice { start, end, stride: stride.try_into().unwrap_or(usize::MAX) })
        }
        [_, _, _] => Err(format!("the step of [{text}] must be above 0")),
        _ => Err(cursor.expected("an index, a slice, `*` or a 'name'")),
    }
}
