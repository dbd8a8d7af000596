//! Files as people, editors and other programs save them.

use kadm_config::{migrate, yaml};
use serde_json::{Value, json};

use crate::support::*;

const CLEAN: &str = "\
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens:
- description: café 😀
localAPIEndpoint:
  bindPort: 8443
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
controllerManager:
  extraArgs: [{name: v, value: '2'}]
scheduler:
  extraArgs: [{name: v, value: '2'}]
";

#[track_caller]
fn assert_like_clean(bytes: impl AsRef<[u8]>) {
    assert_eq!(migrate(&load(bytes).unwrap()), migrate(&load(CLEAN).unwrap()));
}

fn encodings(text: &str) -> Vec<Vec<u8>> {
    let texts = ["\n", "\r\n", "\r"].map(|end| text.replace('\n', end));
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    let each = |text: String| {
        let marked = format!("\u{feff}{text}");
        [utf16(&marked, u16::to_le_bytes), utf16(&marked, u16::to_be_bytes), marked.into_bytes(), text.into_bytes()]
    };
    texts.into_iter().flat_map(each).collect()
}

#[test]
fn every_encoding_and_line_end_gives_the_same_result() {
    encodings(CLEAN).into_iter().for_each(assert_like_clean);
    assert_like_clean(format!("\u{feff}{}", CLEAN.replace("---\n", "---\n\u{feff}")));
}

#[test]
fn every_encoding_and_line_end_gives_the_same_line_numbers() {
    for bytes in encodings(&CLEAN.replace("8443", "https")) {
        assert_problem(&only(load(bytes).unwrap_err().0), 6, "localAPIEndpoint.bindPort", &["\"https\""]);
    }
}

#[test]
fn comments_and_empty_documents_change_nothing() {
    assert_like_clean(CLEAN.replace('\n', "  # Why: so.\n\n# More.\n"));
    assert_like_clean(CLEAN.replace('\n', " \t\n"));
    assert_like_clean(CLEAN.trim_end());
    for (before, after) in
        [("---\n", "---\n"), ("%YAML 1.1\n---\n", "...\n"), ("---\n# None.\n---\n", "---\n---\n# End.")]
    {
        assert_like_clean(format!("{before}{CLEAN}{after}"));
    }
}

#[test]
fn anchors_and_merge_keys_are_followed() {
    let (start, _) = CLEAN.split_once("controllerManager").unwrap();
    for rest in [
        "controllerManager: &both\n  extraArgs: [{name: v, value: '2'}]\nscheduler: *both",
        "controllerManager: &both\n  extraArgs: [{name: v, value: '2'}]\nscheduler:\n  <<: *both",
        "controllerManager: {extraArgs: [&v {name: v, value: '2'}]}\nscheduler: {extraArgs: [{<<: [*v, {name: w}]}]}",
    ] {
        assert_like_clean(format!("{start}{rest}"));
    }
    assert_eq!(yaml::read_one(FILE, b"{a: 1, <<: {a: 2, b: 2, c: 2}, b: 1}").unwrap(), json!({"a": 1, "b": 1, "c": 2}));
}

#[test]
fn json_is_read_however_it_is_laid_out() {
    let documents: Vec<Value> = yaml::read(FILE, CLEAN.as_bytes()).unwrap().iter().map(yaml::Tree::to_json).collect();
    let layouts: [fn(&Value) -> String; 5] = [
        |value| value.to_string(),
        |value| format!("{value:#}"),
        |value| format!("{value:#}").replace("  ", "\t").replace(": ", ":\t"),
        |value| value.to_string().replace('/', "\\/").replace('é', "\\u00e9").replace('😀', "\\ud83d\\ude00"),
        |value| value.to_string().replace("8443", "8443.0"),
    ];
    for layout in layouts {
        assert_like_clean(documents.iter().map(layout).collect::<Vec<_>>().join("\n---\n"));
    }
}

#[test]
fn an_ambiguous_file_gets_its_line_and_cause() {
    for (text, line, cause) in [
        (CLEAN.replace("---\n", ""), 8, "`kind` is given twice"),
        (CLEAN.replace("  bindPort", "\tbindPort"), 6, "use spaces"),
        (CLEAN.replace("  bindPort", "\u{a0}\u{a0}bindPort"), 6, "no-break space"),
        (CLEAN.replace("kind: Init", "kind:\u{a0}Init"), 2, "no-break space"),
        (CLEAN.replace("8443", "{{ port }}"), 6, "template"),
        (CLEAN.replace("8443", "\"8443\" (the port)"), 6, "double-quoted scalar"),
        (CLEAN.replace("8443", "*port"), 6, "anchor"),
        (format!("```yaml\n{CLEAN}```\n"), 1, "Markdown fence"),
        ("// The port.\n{\n  \"a\": 1\n}".into(), 1, "use `#`"),
        ("{\n  // The port.\n  \"a\": 1\n}".into(), 2, "use `#`"),
    ] {
        assert_refused(&text, line, "", &[cause]);
    }
}

#[test]
fn other_encodings_are_refused() {
    for (bytes, line) in
        [(&b"a: 1\nb: caf\xe9\n"[..], 2), (b"\xff\xfea\0b", 1), (b"a\0:\0", 1), (b"\xff\xfe\0\0a\0\0\0", 1)]
    {
        assert_problem(&only(load(bytes).unwrap_err().0), line, "", &["save the file as UTF-8"]);
    }
}

#[test]
fn a_file_without_documents_is_refused() {
    for text in ["", "\u{feff}", "# Nothing.\n---\n"] {
        assert_eq!(load(text).unwrap_err().to_string(), "kubeadm.yaml: the file holds no document");
    }
}
