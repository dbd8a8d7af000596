//! Tests through `Format`. The expected output is that of kubectl 1.34, unless a test says otherwise.

mod formats;
mod jsonpath;
mod properties;
mod template;

use serde_json::{Value, json};

use crate::{Error, Format};

fn sample() -> Value {
    json!({
        "kind": "Expiry",
        "certificates": [
            {"name": "apiserver", "residualTime": 31_535_000, "external": false, "share": 1.5},
            {"name": "admin.conf", "residualTime": 20, "external": true},
            {"name": "etcd", "residualTime": -5, "external": false},
        ],
        "odd": {"a.b/c": "<x>", "empty": [], "grid": [[1, 2], [3]], "none": null},
    })
}

fn parse(format: &str) -> Result<Format, Error> {
    Format::parse(format, |_| Err("no such file".into()))
}

fn print(format: &str) -> Result<String, Error> {
    parse(format)?.print(&sample(), true)
}

#[track_caller]
fn assert_prints(name: &str, cases: &[(&str, &str)]) {
    for (template, expected) in cases {
        assert_eq!(print(&format!("{name}={template}")).as_deref(), Ok(*expected), "{template}");
    }
}

#[track_caller]
fn assert_fails(name: &str, cases: &[(&str, &str)]) {
    for (template, cause) in cases {
        let message = print(&format!("{name}={template}")).unwrap_err().to_string();
        assert!(message.contains(cause), "{template}: {message}");
    }
}
