//! The shell that runs a test's scripts, in which no failure may pass unseen.

use anyhow::{Result, bail};

/// `not` wants a command to run and say no: status 2 from grep, or 126 and up from anything, is a failure of its own.
const PRELUDE: &str = r#"set -e -o pipefail; shopt -s inherit_errexit
not() {
  local status=0 most=125; if [ "$1" = grep ]; then most=1; fi
  "$@" || status=$?
  if ((status == 0 || status > most)); then echo "not: $1 ended with $status" >&2; return 1; fi
}
silent() {
  local said; said=$("$@")
  if [ -n "$said" ]; then echo "silent: $1 printed $said" >&2; return 1; fi
}
"#;

/// `script` for bash, unless it has a form whose failure `set -e` ignores, or that `pipefail` makes a matter of luck.
pub fn checked(script: &str) -> Result<String> {
    for statement in script.split([';', '\n']) {
        let openers = ["do", "then", "else", "{", "("];
        let first = statement.split_whitespace().find(|word| !openers.contains(word)).unwrap_or_default();
        let is_condition = ["if", "elif", "while", "until"].contains(&first);
        let advice = match () {
            () if first == "!" || statement.contains("|| !") => "write `not COMMAND`",
            () if statement.contains("&&") && !is_condition => "part the commands with `;`, or use `if`",
            () if ["-z \"$(", "-z $(", ")\" = \"\""].iter().any(|it| statement.contains(it)) && !is_condition => {
                "write `silent COMMAND`"
            }
            () if statement.replace(" in $(seq", "").contains(" in $(") => "put the list in a variable first",
            () if ["| grep -q", "| head"].iter().any(|it| statement.contains(it)) => {
                "let the reader take all its input"
            }
            () => continue,
        };
        bail!("bash would not judge `{}` reliably; {advice}", statement.trim());
    }
    Ok(format!("{PRELUDE}{script}"))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn no_failure_passes_unseen() {
        let passes = |script: &str| {
            let run = |script| Command::new("bash").arg("-c").arg(script).output().unwrap().status.success();
            checked(&format!("{script}; true")).ok().map(run)
        };
        for ignored in [
            "! true",
            "for _ in 1; do ! true; done",
            "false && true",
            "test -z \"$(false)\"",
            "yes | head",
            "false&&true",
            "false || ! true",
            "[ -z $(false) ]",
            "test \"$(false)\" = \"\"",
            "for _ in $(false); do true; done",
        ] {
            assert_eq!(passes(ignored), None, "{ignored}");
        }
        for failing in [
            "not true",
            "not absent-program",
            "not grep a /absent",
            "false | cat",
            "silent false",
            "silent id",
            "a=$(false; id)",
        ] {
            assert_eq!(passes(failing), Some(false), "{failing}");
        }
        for sound in [
            "not false",
            "echo a | not grep b",
            "silent true",
            "if ! false && true; then true; fi",
            "test ! -e /absent",
        ] {
            assert_eq!(passes(sound), Some(true), "{sound}");
        }
    }
}
