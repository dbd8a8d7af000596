//! JSON as Go writes it.

use serde::Serialize;
use serde_json::{Serializer, Value, ser::PrettyFormatter};

pub fn compact(value: &Value) -> String {
    escape_html(value.to_string())
}

/// Indented by four spaces, with a newline at the end.
pub fn indented(value: &impl Serialize) -> String {
    let mut bytes = Vec::new();
    // Writing JSON values to memory cannot fail.
    let _ = value.serialize(&mut Serializer::with_formatter(&mut bytes, PrettyFormatter::with_indent(b"    ")));
    escape_html(String::from_utf8_lossy(&bytes).into_owned()) + "\n"
}

/// These characters can only stand inside strings, so the whole text can be searched.
fn escape_html(json: String) -> String {
    let escape = |json: String, c: char| json.replace(c, &format!("\\u{:04x}", u32::from(c)));
    ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(json, escape)
}

/// What a value is, for messages. They do not show the value, which may be a token.
pub fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "nothing",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    }
}
