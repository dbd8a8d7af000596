//! Seeded property tests.

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use super::*;

/// The pieces of each language, with spaces between. Random text would almost never get past the first token.
const JSONPATH: &str = r#". .. .* .certificates .odd .grid .name [*] [0] [-9] [1:] [::2] [0,1] [-9223372036854775808] ['name']
    [?(@.name=="a")] [?( )] [ ] == < @ $ ' " \ é 1 }{ }{range }{end}{"#;
const TEMPLATE: &str = r#". .kind .certificates .odd $ $a $a:= $a,$b:= = ( ) | 0 -1 1.5 nil "a" "%5.2é" "%05v" "\u00" " ` len index
    eq lt and or not print printf }}{{ -}}{{- }}{{if }}{{range }}{{with }}{{else }}{{end}}{{ /* */"#;

fn pieces(language: &'static str, between: &'static str) -> impl Strategy<Value = String> {
    vec(select(language.split_whitespace().collect::<Vec<_>>()), 0..6).prop_map(move |pieces| pieces.join(between))
}

fn formats() -> impl Strategy<Value = String> {
    prop_oneof![
        pieces(JSONPATH, "").prop_map(|text| format!("jsonpath={{{text}}}")),
        pieces(TEMPLATE, " ").prop_map(|text| format!("template={{{{{text}}}}}")),
        "(jsonpath|jsonpath-as-json|template)=\\{{1,2}\\PC{0,12}",
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_template_prints_or_is_explained(text in formats()) {
        match parse(&text) {
            Err(error) => prop_assert!(matches!(error, Error::Syntax(_))),
            Ok(format) => match (format.print(&sample(), false), format.print(&sample(), true)) {
                (Ok(strict), lenient) => prop_assert_eq!(Ok(strict), lenient),
                (Err(error), _) => prop_assert!(matches!(error, Error::Evaluation(_))),
            },
        }
    }

    #[test]
    fn whole_documents_read_back(key in "[a-zN_./ 0-9:-]{0,3}", text in "([ \t\n\"\\\\<a]|.){0,6}") {
        let value = json!({key: [text, {"a": [[], {"b": text}]}]});
        prop_assert_eq!(&serde_json::from_str::<Value>(&Format::Json.print(&value, true)?)?, &value);
        for format in [Format::Yaml, Format::Kyaml] {
            let printed = format.print(&value, true)?;
            prop_assert_eq!(kadm_config::yaml::read_one("", printed.as_bytes()), Ok(value.clone()));
        }
    }
}
