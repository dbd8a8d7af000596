//! The last line of defence between a secret and a log.

const HIDDEN: &str = "<hidden>";

/// Hides whatever looks like a bootstrap token, a join string, a certificate key or the password in a URL.
pub fn redact(text: &str) -> String {
    let hide_login = |part: &str| {
        let authority = part.split(|c: char| c == '/' || c.is_whitespace()).next().unwrap_or_default();
        authority.rfind('@').map_or_else(|| part.to_owned(), |at| format!("{HIDDEN}{}", &part[at..]))
    };
    let mut parts = text.split("://");
    let text = parts.next().map(str::to_owned).into_iter().chain(parts.map(hide_login)).collect::<Vec<_>>().join("://");
    hide_words(&text)
}

fn hide_words(text: &str) -> String {
    let in_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
    let mut clean = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find(in_word) {
        // In a quoted value, the letter of an escape such as `\n` is not part of the word after it.
        let start = start + usize::from(rest[..start].ends_with('\\') && rest[start..].starts_with(['n', 'r', 't']));
        clean.push_str(&rest[..start]);
        rest = &rest[start..];
        let (word, after) = rest.split_at(rest.find(|c| !in_word(c)).unwrap_or(rest.len()));
        let core = word.trim_end_matches('.');
        let is_key = core.len() == 64 && core.bytes().all(|b| b.is_ascii_hexdigit()) && !clean.ends_with("sha256:");
        match core.split_once('.') {
            _ if is_key => clean.push_str(HIDDEN),
            Some((id, secret)) if is_token(id, secret) || (id == "kadm1" && secret.len() > 20) => {
                clean.extend([id, ".", HIDDEN]);
            }
            _ => clean.push_str(core),
        }
        clean.push_str(&word[core.len()..]);
        rest = after;
    }
    clean + rest
}

fn is_token(id: &str, secret: &str) -> bool {
    id.len() == 6 && secret.len() == 16 && id.bytes().chain(secret.bytes()).all(|b| b.is_ascii_alphanumeric())
}

#[cfg(test)]
mod tests {
    use super::redact;

    #[test]
    fn secrets_are_hidden_and_digests_are_not() {
        let hex = "0a".repeat(32);
        assert_eq!(redact("me@a via http://me:pw@proxy:3128/x@y"), "me@a via http://<hidden>@proxy:3128/x@y");
        assert_eq!(redact("bad 'abcdef.0123456789abcdef'."), "bad 'abcdef.<hidden>'.");
        assert_eq!(redact(&format!("--key={hex}.")), "--key=<hidden>.");
        assert_eq!(redact(&format!("kadm1.{hex}.abcd é")), "kadm1.<hidden> é");
        assert_eq!(redact(&format!("sha256:{hex} at a.b")), format!("sha256:{hex} at a.b"));
    }
}
