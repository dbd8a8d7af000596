//! KYAML: Kubernetes' dialect of YAML, in which brackets carry the structure and all text is quoted.

use std::fmt::Write;

use serde_json::Value;

pub fn write(value: &Value) -> String {
    format!("---\n{}\n", render(value, 0))
}

fn render(value: &Value, depth: usize) -> String {
    let margin = "  ".repeat(depth);
    let line = |lead: &str, value: &Value| format!("{margin}  {lead}{},\n", render(value, depth + 1));
    match value {
        Value::Object(map) if !map.is_empty() => {
            let lines: String = map.iter().map(|(name, value)| line(&format!("{}: ", key(name)), value)).collect();
            format!("{{\n{lines}{margin}}}")
        }
        Value::Array(items) if items.iter().all(|item| item.is_object() || item.is_array()) => {
            format!("[{}]", items.iter().map(|item| render(item, depth)).collect::<Vec<_>>().join(", "))
        }
        Value::Array(items) => format!("[\n{}{margin}]", items.iter().map(|item| line("", item)).collect::<String>()),
        Value::String(text) if text.contains('\n') => folded(text, &format!("{margin}  ")),
        Value::String(text) => format!("\"{}\"", escape(text)),
        other => other.to_string(),
    }
}

/// One line of output for each line of text. A reader drops a line's leading space unless it is escaped.
fn folded(text: &str, margin: &str) -> String {
    let line =
        |line: &str| format!("{margin}{}{}\\\n", if line.starts_with([' ', '\t']) { '\\' } else { ' ' }, escape(line));
    format!("\"\\\n{}{margin}\"", text.split_inclusive('\n').map(line).collect::<String>())
}

fn key(name: &str) -> String {
    const RESERVED: [&str; 14] =
        ["true", "false", "t", "f", "yes", "no", "y", "n", "on", "off", "null", "nan", "inf", "infinity"];
    let plain = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && !name.ends_with(['-', '.', '/'])
        && name.chars().all(|c| c.is_alphanumeric() || "_-./".contains(c))
        && !RESERVED.iter().any(|word| word.eq_ignore_ascii_case(name));
    if plain { name.into() } else { format!("\"{}\"", escape(name)) }
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            '"' | '\\' => escaped.extend(['\\', c]),
            '\n' => escaped.push_str("\\n"),
            '\r' => escaped.push_str("\\r"),
            ' ' | '\t' => escaped.push(c),
            _ if c.is_control() || c.is_whitespace() || matches!(c, '\u{feff}' | '\u{fffe}' | '\u{ffff}') => {
                let _ = write!(escaped, "\\u{:04x}", u32::from(c));
            }
            _ => escaped.push(c),
        }
    }
    escaped
}
