//! Text as editors save it.

use crate::{At, Problem};

/// The largest input that kadm reads.
pub const MAX_BYTES: usize = 16 << 20;

/// Turns UTF-8 or UTF-16, with or without a byte-order mark, into text with Unix line ends.
pub fn decode(file: &str, bytes: &[u8]) -> Result<String, Problem> {
    if bytes.len() > MAX_BYTES {
        return Err(Problem::new(file, At::Nowhere, "", "the file is over the limit of 16 MiB"));
    }
    let refuse =
        |line: usize, what: &str| Problem::new(file, At::Line(line), "", format!("{what}; save the file as UTF-8"));
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks::<2>();
        let text = String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>());
        text.ok().filter(|_| odd.is_empty()).ok_or_else(|| refuse(1, "the UTF-16 text is damaged"))
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let valid = &bytes[..error.utf8_error().valid_up_to()];
            refuse(valid.split(|&byte| byte == b'\n').count(), "this line is not UTF-8")
        })?,
    };
    // Files that were joined with `cat` carry a mark at the start of each part.
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    let text = text.trim_start_matches('\u{feff}');
    for (index, line) in text.lines().enumerate() {
        if line.contains('\0') {
            return Err(refuse(index + 1, "this line holds a NUL character"));
        }
    }
    Ok(text.into())
}
