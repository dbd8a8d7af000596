//! JSONPath templates.

use super::*;

#[test]
fn fields_are_found_and_written_as_text_or_json() {
    assert_prints(
        "jsonpath",
        &[
            (r"kind: {.kind}, { $.kind }, {['kind']}", "kind: Expiry, Expiry, Expiry"),
            (r"{.odd.a\.b/c}|{.odd['a\.b/c']}|{['odd.none']}", "<x>|<x>|null"),
            (r"{.odd}", r#"{"a.b/c":"\u003cx\u003e","empty":[],"grid":[[1,2],[3]],"none":null}"#),
            (r"{.kind.x}{.odd.none.x}{.odd.none[0]}{.nope[0]}{.odd.empty[*]}", ""),
            (r#"{"a}\t"}{'\u00e9\n'}{1}"#, "a}\té\n1"),
        ],
    );
}

#[test]
fn lists_are_indexed_sliced_and_searched() {
    assert_prints(
        "jsonpath",
        &[
            (r"{.certificates[0].name} {.certificates[-1].name}", "apiserver etcd"),
            (r"{.certificates[1:].name}|{.certificates[:-2].name}|{.certificates[3:]}", "admin.conf etcd|apiserver|"),
            (r"{.certificates[::2].name}|{.certificates[2, 0].name}", "apiserver etcd|etcd apiserver"),
            (r"{.certificates[0:2]['name','external']}", "apiserver admin.conf false true"),
            (r"{.odd.grid[*][*]}|{.odd.grid.*}", "1 2 3|[1,2] [3]"),
            (r"{..name}|{.certificates..share}", "apiserver admin.conf etcd|1.5"),
        ],
    );
}

#[test]
fn filters_compare_or_test_for_a_field() {
    assert_prints(
        "jsonpath",
        &[
            (r#"{.certificates[?(@.name=="apiserver")].residualTime}"#, "31535000"),
            (r"{.certificates[?(@.name != 'admin.conf')].name}", "apiserver etcd"),
            (
                r"{.certificates[?(@.residualTime<=20)].name}|{.certificates[?(@.residualTime<20)].name}",
                "admin.conf etcd|etcd",
            ),
            (
                r"{.certificates[?(@.residualTime>-5)].external}|{.certificates[?(@.share>=1.5)].name}",
                "false true|apiserver",
            ),
            (r"{.certificates[?(@.external==true)].name}|{.certificates[?(@.share)].name}", "admin.conf|apiserver"),
            (r#"{.certificates[?(@.name=="none")].name}"#, ""),
        ],
    );
}

#[test]
fn ranges_repeat_their_body() {
    assert_prints(
        "jsonpath",
        &[
            (r#"{range .certificates[1:]}{.name}{"\t"}{.residualTime}{"\n"}{end}."#, "admin.conf\t20\netcd\t-5\n."),
            (r"{range .odd.grid[*]}({range [*]}{@},{end}){end}", "(1,2,)(3,)"),
            (r"{range .odd.empty[*]}a{end}b", "b"),
            (r"{range .certificates[:2]}{.name}", "apiserveradmin.conf"),
            (r"{range .certificates[*]}{$.kind}{.name}{end}", "apiserveradmin.confetcd"),
        ],
    );
}

#[test]
fn as_json_writes_a_list_for_each_part() {
    assert_prints("jsonpath-as-json", &[(r"a{.odd.grid[0][*]}{.nope}", "[\n    \"a\"\n]\n[\n    1,\n    2\n]\n[]\n")]);
}

#[test]
fn a_fault_is_explained() {
    assert_fails(
        "jsonpath",
        &[
            (r"{.kind", "expected `}` at the end"),
            (r"{kind}", "a `.` before the field"),
            (r"{end}", "has no `{range}`"),
            (r"{.certificates[a]}", "expected an index"),
            (r"{.certificates[::0]}", "above 0"),
            (r"{.certificates[?(@.name=~'a')]}", "expected `)`"),
            (r"{.certificates[3]}", "index 3 is outside a list of 3"),
            (r"{.certificates[0:9]}", "index 9 is outside"),
            (r"{.certificates[2:1]}", "after its end"),
            (r"{.odd[*]}", "needs a list, but found a map"),
            (r"{.certificates[?(@.name==1)]}", "cannot compare text with a number"),
        ],
    );
}
