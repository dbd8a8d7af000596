//! Values as Go's `fmt` writes them.

use serde_json::Value;

use crate::{cursor::Cursor, json::kind};

/// Go's `%v`.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => "<nil>".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(plain).collect::<Vec<_>>().join(" ")),
        Value::Object(map) => {
            let pairs: Vec<_> = map.iter().map(|(key, value)| format!("{key}:{}", plain(value))).collect();
            format!("map[{}]", pairs.join(" "))
        }
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}

/// Where Go would write a complaint such as `%!d(string=a)` into the output, this gives an error.
pub fn printf(format: &str, values: &[Value]) -> Result<String, String> {
    let (mut cursor, mut values, mut out) = (Cursor::new(format), values.iter(), String::new());
    loop {
        out.push_str(cursor.take_until("%"));
        if !cursor.eat("%") {
            return if values.len() == 0 { Ok(out) } else { Err("`printf` has more values than verbs".into()) };
        }
        let flags = cursor.take_while(|c| "-+0".contains(c));
        let width = size(&mut cursor)?;
        let precision = if cursor.eat(".") { Some(size(&mut cursor)?) } else { None };
        match cursor.take_char().ok_or("the format of `printf` ends inside a verb")? {
            '%' => out.push('%'),
            verb => {
                let value = values.next().ok_or("`printf` has more verbs than values")?;
                let text = convert(verb, value, precision)?;
                let signed = flags.contains('+') && verb != 'v' && value.is_number() && !text.starts_with('-');
                out.push_str(&pad(if signed { format!("+{text}") } else { text }, flags, width));
            }
        }
    }
}

fn size(cursor: &mut Cursor) -> Result<usize, String> {
    match cursor.take_while(|c| c.is_ascii_digit()) {
        digits if digits.len() > 4 => Err(format!("the size {digits} in `printf` is over the limit of 9999")),
        digits => Ok(digits.parse().unwrap_or(0)),
    }
}

fn convert(verb: char, value: &Value, precision: Option<usize>) -> Result<String, String> {
    let whole = |number: i64, digits: String| {
        format!("{}{digits:0>1$}", if number < 0 { "-" } else { "" }, precision.unwrap_or(0))
    };
    Ok(match (verb, value, value.as_i64(), value.as_f64()) {
        ('s' | 'v', Value::String(text), ..) => text.chars().take(precision.unwrap_or(usize::MAX)).collect(),
        ('v', ..) | ('s', Value::Array(_) | Value::Object(_), ..) | ('t', Value::Bool(_), ..) => plain(value),
        ('q', Value::String(_), ..) => value.to_string(),
        ('x', Value::String(text), ..) => kadm_config::hex(text.as_bytes()),
        ('d', _, Some(number), _) => whole(number, number.unsigned_abs().to_string()),
        ('x', _, Some(number), _) => whole(number, format!("{:x}", number.unsigned_abs())),
        ('f', _, _, Some(number)) => format!("{number:.*}", precision.unwrap_or(6)),
        _ if "sqxdft".contains(verb) => return Err(format!("`%{verb}` cannot write {}", kind(value))),
        _ => return Err(format!("kadm's `printf` has no `%{verb}`; it has %v, %s, %q, %d, %x, %f and %t")),
    })
}

fn pad(text: String, flags: &str, width: usize) -> String {
    let missing = width.saturating_sub(text.chars().count());
    if flags.contains('-') {
        text + &" ".repeat(missing)
    } else if flags.contains('0') {
        let (sign, digits) = text.split_at(usize::from(text.starts_with(['-', '+'])));
        [sign, &"0".repeat(missing), digits].concat()
    } else {
        " ".repeat(missing) + &text
    }
}
