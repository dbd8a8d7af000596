//! Writes YAML that every reader, of version 1.1 or 1.2, takes the same way.

use std::fmt::Write;

use serde_json::Value;

use super::scalar;

/// Readers look only 1024 characters ahead for a key's colon, so a longer key needs the `? ` form.
const MAX_SIMPLE_KEY: usize = 1000;

pub fn write(value: &Value) -> String {
    let mut out = String::new();
    block(&mut out, value, 0);
    out
}

pub fn write_all<'a>(documents: impl IntoIterator<Item = &'a Value>) -> String {
    documents.into_iter().map(write).collect::<Vec<_>>().join("---\n")
}

/// Writes a value whose first line is already indented.
fn block(out: &mut String, value: &Value, indent: usize) {
    let margin = |index: usize| " ".repeat(if index == 0 { 0 } else { indent });
    match value {
        Value::Object(map) if !map.is_empty() => {
            for (index, (key, value)) in map.iter().enumerate() {
                let key = match inline(key) {
                    long if long.len() > MAX_SIMPLE_KEY => format!("? {long}\n{}", " ".repeat(indent)),
                    short => short,
                };
                out.extend([margin(index), key, ":".into()]);
                let (lead, inner) = match value {
                    Value::Object(map) if !map.is_empty() => (format!("\n{}", " ".repeat(indent + 2)), indent + 2),
                    Value::Array(items) if !items.is_empty() => (format!("\n{}", " ".repeat(indent)), indent),
                    _ => (" ".into(), indent + 2),
                };
                out.push_str(&lead);
                block(out, value, inner);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                out.extend([margin(index), "- ".into()]);
                block(out, item, indent + 2);
            }
        }
        Value::String(text) if indent > 0 && suits_a_block(text) => {
            out.push_str("|\n");
            for line in text.lines() {
                out.extend([&" ".repeat(if line.is_empty() { 0 } else { indent }), line, "\n"]);
            }
        }
        Value::String(text) => out.extend([&inline(text), "\n"]),
        other => out.extend([&other.to_string(), "\n"]),
    }
}

fn suits_a_block(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_graphic())
        && text.ends_with('\n')
        && !text.ends_with("\n\n")
        && !text.contains(" \n")
        && text.chars().all(|c| c.is_ascii_graphic() || c == ' ' || c == '\n')
}

fn inline(text: &str) -> String {
    let is_flag = text.starts_with("--") && !text.starts_with("---");
    // Digits may start a date or a base-60 number, unless they are an address or a quantity with its unit.
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        || (text.starts_with(|c: char| c.is_ascii_digit())
            && (text.matches('.').count() == 3 || text.ends_with(['s', 'm', 'h', 'i'])));
    let harmless =
        text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=:,@*+()$".contains(c)) && !text.ends_with(':');
    if (is_flag || is_word) && harmless && scalar::resolve(text).is_string() {
        return text.into();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\n' => quoted.push_str("\\n"),
            _ if c.is_control()
                || matches!(c, '\u{a0}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}') =>
            {
                let _ = write!(quoted, "\\u{:04x}", u32::from(c));
            }
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}
