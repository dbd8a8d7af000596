//! Text as editors save it.

use crate::{At, Problem};

/// The largest input that kadm reads.
pub const MAX_BYTES: usize = 16 << 20;

/// Turns UTF-8, or UTF-16 with its byte order mark, into text with Unix line ends.
pub fn decode(file: &str, bytes: &[u8]) -> Result<String, Problem> {
    if bytes.len() > MAX_BYTES {
        return Err(Problem::new(file, At::Nowhere, "", "the file is over the limit of 16 MiB"));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // Files that were joined with `cat` carry a mark at the start of each part.
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    match text.lines().position(|line| line.contains('\0') || (is_malformed && line.contains('\u{fffd}'))) {
        Some(index) => {
            Err(Problem::new(file, At::Line(index + 1), "", "this line is not UTF-8 text; save the file as UTF-8"))
        }
        None => Ok(text),
    }
}
