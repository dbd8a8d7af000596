//! Extra arguments for the components and the kubelet.

use kadm_config::{Kind, documents::Arguments};

use crate::support::*;

/// Each field that takes arguments: its kind, its path, and a flow-style body with `ARGS` for the value.
const PLACES: [(Kind, &str, &str); 5] = [
    (Kind::Cluster, "apiServer.extraArgs", "apiServer: {extraArgs: ARGS}"),
    (Kind::Cluster, "controllerManager.extraArgs", "controllerManager: {extraArgs: ARGS}"),
    (Kind::Cluster, "scheduler.extraArgs", "scheduler: {extraArgs: ARGS}"),
    (Kind::Cluster, "etcd.local.extraArgs", "etcd: {local: {extraArgs: ARGS}}"),
    (Kind::Init, "nodeRegistration.kubeletExtraArgs", "nodeRegistration: {kubeletExtraArgs: ARGS}"),
];

fn api_server_arguments(version: &str, value: &str) -> Arguments {
    let body = format!("apiServer:\n  extraArgs:\n    {value}");
    load(document(version, Kind::Cluster, &body)).unwrap().cluster.api_server.extra_args
}

#[test]
fn a_repeated_argument_is_kept_in_order_and_replaces_the_default() {
    let arguments = api_server_arguments("v1beta4", "[{name: z, value: b}, {name: a, value: c}, {name: z, value: a}]");
    assert_eq!(arguments.over(vec![("z", "0".into()), ("m", "1".into())]), ["--m=1", "--z=b", "--a=c", "--z=a"]);
    assert_eq!(arguments.get("z"), Some("a"));
}

#[test]
fn a_bare_value_is_taken_as_the_text_that_was_written() {
    for value in ["false", "True", "no", "30", "0", "0644", "1.10", "1e3", "0x1F", "-1", "2030-01-31", "1:30"] {
        assert_eq!(api_server_arguments("v1beta4", &format!("- name: a\n      value: {value}")).get("a"), Some(value));
        assert_eq!(api_server_arguments("v1beta3", &format!("a: {value}")).get("a"), Some(value));
    }
}

#[test]
fn an_empty_value_stays_a_flag() {
    for (version, value) in
        [("v1beta3", "a: ''"), ("v1beta3", "a:"), ("v1beta4", "- {name: a, value: ''}"), ("v1beta4", "- name: a")]
    {
        assert_eq!(api_server_arguments(version, value).over(Vec::new()), ["--a="], "{value}");
    }
}

#[test]
fn quotes_newlines_and_dollars_stay_text() {
    let arguments = api_server_arguments("v1beta4", r#"- {name: a, value: "it's \"$HOME\"\n$(id)"}"#);
    assert_eq!(arguments.get("a"), Some("it's \"$HOME\"\n$(id)"));
}

#[test]
fn the_other_versions_shape_is_refused_with_the_right_one() {
    for (kind, path, body) in PLACES {
        let as_map = document("v1beta4", kind, &body.replace("ARGS", "{v: '2'}"));
        assert_refused(&as_map, 3, path, &["v1beta4", "list", "- name: ", "value: "]);
        let as_list = document("v1beta3", kind, &body.replace("ARGS", "[{name: v, value: '2'}]"));
        assert_refused(&as_list, 3, path, &["v1beta3", "map", "audit-log-maxage: \"30\""]);
    }
}

#[test]
fn a_name_with_dashes_is_refused() {
    for (kind, path, body) in PLACES {
        let new = document("v1beta4", kind, &body.replace("ARGS", "[{name: --v}]"));
        assert_refused(&new, 3, &format!("{path}[0].name"), &["\"--v\"", "without its dashes"]);
        let old = document("v1beta3", kind, &body.replace("ARGS", "{--v: 2}"));
        assert_refused(&old, 3, &format!("{path}.--v"), &["without its dashes"]);
    }
}

#[test]
fn this_nodes_address_in_shared_arguments_is_a_warning() {
    for (_, path, body) in PLACES.into_iter().filter(|(kind, ..)| *kind == Kind::Cluster) {
        let with = |value: &str| cluster(&body.replace("ARGS", &format!("[{{name: a, value: '{value}'}}]")));
        for value in ["192.0.2.10", "https://192.0.2.10:2379", "a=http://127.0.0.1:1,b=http://192.0.2.10:1"] {
            assert_warned(
                &with(value),
                3,
                &format!("{path}[0]"),
                &["192.0.2.10", "other control-plane nodes will inherit"],
            );
        }
        assert_eq!(resolve(&with("192.0.2.100")).unwrap().1, []);
    }
    let body =
        "networking: {serviceSubnet: 'fd00::/112'}\nscheduler:\n  extraArgs:\n    a: https://[2001:DB8:f:0::10]:1";
    assert_warned(&document("v1beta3", Kind::Cluster, body), 6, "scheduler.extraArgs.a", &["2001:db8:f::10"]);
}

#[test]
fn every_spelling_of_anonymous_auth_off_is_noticed() {
    for (value, refuses) in [("'false'", true), ("false", true), ("False", true), ("0", true), ("true", false)] {
        let text = cluster(&format!("apiServer: {{extraArgs: [{{name: anonymous-auth, value: {value}}}]}}"));
        assert_eq!(control_plane(&text).cluster.refuses_anonymous_requests(), refuses, "{value}");
    }
}
