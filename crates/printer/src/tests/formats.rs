//! The choice of a format, and the formats that have no template.

use super::*;

#[test]
fn plain_formats_are_named_in_any_case() {
    assert_eq!(
        ["text", "JSON", "yaml", "kyaml"].map(parse),
        [Format::Text, Format::Json, Format::Yaml, Format::Kyaml].map(Ok)
    );
    for wrong in ["", "wide", "json=x", "JSONPATH={}"] {
        assert_eq!(parse(wrong), Err(Error::UnknownFormat(wrong.into())));
    }
    assert_eq!(print("text"), Err(Error::Text));
}

#[test]
fn templates_come_from_the_flag_or_from_a_file() {
    let read = |path: &str| Ok(if path == "a=b" { "{.kind}\n" } else { "{{.kind}}\n" }.to_owned());
    for format in ["jsonpath-file=a=b", "go-template-file=t", "templatefile=t", "template={{.kind}}\n"] {
        assert_eq!(Format::parse(format, read).unwrap().print(&sample(), false).unwrap(), "Expiry\n");
    }
    assert_eq!(parse("templatefile=t").unwrap_err().to_string(), "cannot read the template file t: no such file");
    for name in ["jsonpath", "jsonpath-file", "jsonpath-as-json", "go-template", "templatefile"] {
        assert_eq!(parse(name), Err(Error::NoTemplate(name.into())));
        assert_eq!(parse(&format!("{name}=")), Err(Error::NoTemplate(name.into())));
    }
}

#[test]
fn json_and_yaml_are_laid_out_as_kubeadms() {
    let value = json!({"a": ["<&>"], "b": {}});
    let json = "{\n    \"a\": [\n        \"\\u003c\\u0026\\u003e\"\n    ],\n    \"b\": {}\n}\n";
    assert_eq!(Format::Json.print(&value, true).unwrap(), json);
    assert_eq!(Format::Yaml.print(&json!({"a": ["b"]}), true).unwrap(), "a:\n- b\n");
}

#[test]
fn kyaml_quotes_text_and_cuddles_brackets() {
    let value = json!({"a.b": [{"x": 1}, {}], "e": [], "l": ["a", null], "no": "a\n  b\n"});
    let expected = r#"---
{
  a.b: [{
    x: 1,
  }, {}],
  e: [],
  l: [
    "a",
    null,
  ],
  "no": "\
     a\n\
    \  b\n\
    ",
}
"#;
    assert_eq!(Format::Kyaml.print(&value, true).unwrap(), expected);
}

#[test]
fn a_missing_key_is_an_error_only_when_asked() {
    for (format, lenient) in [("jsonpath={.nope}", ""), ("go-template={{.nope}}", "<no value>")] {
        assert_eq!(print(format).unwrap(), lenient);
        let message = parse(format).unwrap().print(&sample(), false).unwrap_err().to_string();
        assert!(message.contains("there is no field \"nope\""), "{message}");
    }
}

#[test]
fn deep_nesting_is_refused_before_it_overflows_the_stack() {
    for (start, piece) in [
        ("jsonpath=", "{range @}"),
        ("jsonpath={", "[?("),
        ("template=", "{{if 1}}"),
        ("template={{", "("),
        ("template={{1", "|not"),
    ] {
        let message = parse(&format!("{start}{}", piece.repeat(100_000))).unwrap_err().to_string();
        assert!(message.contains("limit of 64 levels"), "{message}");
    }
}
