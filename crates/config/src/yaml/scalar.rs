//! What unquoted text means to Kubernetes.

use serde_json::Value;

pub fn is_null(text: &str) -> bool {
    matches!(text, "" | "~" | "null" | "Null" | "NULL")
}

pub fn resolve(text: &str) -> Value {
    match text {
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "y" | "Y" => true.into(),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "n" | "N" => false.into(),
        _ if is_null(text) => Value::Null,
        _ => number(text).unwrap_or_else(|| text.into()),
    }
}

fn number(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return None;
    }
    let unsigned = unsigned.replace('_', "");
    let sign = if text.starts_with('-') { "-" } else { "" };
    let prefixed = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let integer = prefixed.iter().find_map(|(prefix, radix)| {
        let digits = unsigned.strip_prefix(prefix).filter(|digits| !digits.starts_with(['+', '-']))?;
        serde_json::Number::from_i128(i128::from_str_radix(&format!("{sign}{digits}"), *radix).ok()?)
    });
    let float = || format!("{sign}{unsigned}").parse().ok().and_then(serde_json::Number::from_f64).map(Value::Number);
    integer.map(Value::from).or_else(float)
}
