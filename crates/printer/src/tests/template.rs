//! Go templates.

use super::*;

#[test]
fn values_are_written_as_go_writes_them() {
    assert_prints(
        "go-template",
        &[
            (r"{{.kind}} {{ $.odd.grid }} {{.odd.none}} {{.nope.deeper}}", "Expiry [[1 2] [3]] <no value> <no value>"),
            (r"{{.odd}}", "map[a.b/c:<x> empty:[] grid:[[1 2] [3]] none:<nil>]"),
            (r#"{{"}}\n"}}{{`\n`}}{{-3}}{{1.5}}{{true}}"#, "}}\n\\n-31.5true"),
            (r"a  {{- 1 -}}  b {{/* }} */}} c {{- /* d */ -}} e", "a1b  ce"),
        ],
    );
}

#[test]
fn blocks_choose_and_repeat() {
    assert_prints(
        "go-template",
        &[
            (r"{{range .certificates}}{{if .external}}x{{else if .share}}s{{else}}-{{end}}{{end}}", "sx-"),
            (
                r"{{range $i, $c := .certificates}}{{$i}}={{$c.name}}/{{$.kind}} {{end}}",
                "0=apiserver/Expiry 1=admin.conf/Expiry 2=etcd/Expiry ",
            ),
            (
                r"{{range $key, $_ := .odd}}{{$key}},{{end}}{{range $row := .odd.grid}}{{$row}}{{end}}",
                "a.b/c,empty,grid,none,[1 2][3]",
            ),
            (r"{{range .odd.empty}}a{{else}}b{{end}}{{range .nope}}a{{end}}", "b"),
            (
                r"{{with .odd}}{{.grid}}{{end}}{{with .nope}}a{{else with $k := .kind}}{{.}}{{$k}}{{end}}",
                "[[1 2] [3]]ExpiryExpiry",
            ),
            (r"{{$a := 1}}{{$b := 1}}{{if 1}}{{$a = 2}}{{$b := 2}}{{end}}{{$a}}{{$b}}", "21"),
        ],
    );
}

#[test]
fn functions_take_arguments_and_pipes() {
    assert_prints(
        "go-template",
        &[
            (r#"{{index .odd "a.b/c"}} {{index .odd.grid 0 1}} {{(index .certificates 2).name}}"#, "<x> 2 etcd"),
            (r#"{{len .kind}} {{.certificates | len | printf "%d of %d" 1}}"#, "6 1 of 3"),
            (
                r#"{{eq .kind "a" "Expiry"}} {{ne 1 1}} {{lt 1 2}} {{ge "a" "b"}} {{eq .nope "a"}}"#,
                "true false true false false",
            ),
            (r#"{{or .nope "b"}} {{and 1 2}} {{and 0 (index .odd.empty 0)}} {{not .odd.empty}}"#, "b 2 0 true"),
            (r#"{{print 1 2 "a" 3}}|{{println "a" 1}}"#, "1 2a3|a 1\n"),
            (
                r#"{{printf "%-4s|%4s|%.1s|%q|%v|%t" "é" "b" "cd" "e\n" .odd.grid true}}"#,
                "é   |   b|c|\"e\\n\"|[[1 2] [3]]|true",
            ),
            (r#"{{printf "%04d|%+d|%.3d|%x|%x|%6.2f|100%%" -5 5 7 255 "a" 1.5}}"#, "-005|+5|007|ff|61|  1.50|100%"),
        ],
    );
}

#[test]
fn the_rest_of_gos_language_is_refused_by_name_at_once() {
    for name in ["define", "template", "block", "break", "continue", "slice", "html", "js", "urlquery", "base64decode"]
    {
        let message = parse(&format!("go-template={{{{{name} \"a\"}}}}")).unwrap_err().to_string();
        assert!(message.contains(&format!("have no `{name}`")), "{message}");
    }
}

#[test]
fn a_fault_is_explained() {
    assert_fails(
        "go-template",
        &[
            (r"{{.kind", "expected `}}` at the end"),
            (r"{{}}", "expected a value"),
            (r"{{if 1}}", "`if` needs an `{{end}}`"),
            (r"{{end}}", "has no `if`"),
            (r"{{1 | .kind}}", "only a function"),
            (r"{{if 1}}{{$a := 1}}{{end}}{{$a}}", "$a is not defined"),
            (r"{{.kind.x}}", "no field \"x\" in text"),
            (r"{{range .kind}}{{end}}", "needs a list or a map"),
            (r"{{len 1}}", "`len` cannot take the arguments (a number)"),
            (r"{{index .certificates 3}}", "outside a list of 3"),
            (r"{{eq .kind 1}}", "cannot compare text with a number"),
        ],
    );
}

#[test]
fn a_wrong_printf_is_an_error_where_go_would_write_a_complaint() {
    assert_fails(
        "go-template",
        &[
            (r#"{{printf "%d" .kind}}"#, "`%d` cannot write text"),
            (r#"{{printf "%U" 1}}"#, "has no `%U`"),
            (r#"{{printf "%d"}}"#, "more verbs than values"),
            (r#"{{printf "" 1}}"#, "more values than verbs"),
            (r#"{{printf "%99999d" 1}}"#, "limit of 9999"),
        ],
    );
}
