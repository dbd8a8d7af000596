//! The folder of patches. The expected results of strategic patches are those of `kubectl patch --local` 1.34.

use kadm_config::{Problem, Problems, patch::Patches};
use serde_json::{Value, json};

fn pod() -> Value {
    json!({
        "metadata": {"labels": {"a": "1"}, "finalizers": ["a", "b"]},
        "spec": {
            "containers": [{"name": "c", "command": ["x"], "env": [{"name": "A"}, {"name": "B"}, {"name": "C"}]}],
            "volumes": [{"name": "v", "hostPath": {"path": "/v"}}],
        },
    })
}

fn folder(files: &[(&str, &str)]) -> Result<(Patches, Vec<Problem>), Problems> {
    Patches::parse(files.iter().map(|(name, text)| (format!("/p/{name}"), text.as_bytes().to_vec())).collect())
}

fn apply(name: &str, text: &str) -> Result<Value, Problem> {
    folder(&[(name, text)]).unwrap().0.apply("etcd", pod())
}

fn container(fields: &str) -> Value {
    let patched = apply("etcd.yaml", &format!("spec: {{containers: [{{name: c, {fields}}}]}}")).unwrap();
    patched["spec"]["containers"][0].clone()
}

#[test]
fn keyed_lists_merge_in_kubernetes_order() {
    for (fields, order) in [
        ("env: []", "ABC"),
        ("env: [{name: X}]", "XABC"),
        ("env: [{name: B}, {name: X}]", "ABXC"),
        ("env: [{name: X}, {name: B}]", "XABC"),
        ("env: [{name: C}, {name: X}, {name: A}]", "BCXA"),
        ("env: [{name: A}, {name: A}]", "ABC"),
        ("env: [{name: B, $patch: delete}]", "AC"),
        ("env: [{name: B, $patch: delete}, {name: B}]", "BAC"),
        ("env: [{$patch: replace}, {name: X}]", "X"),
        ("$setElementOrder/env: [{name: C}, {name: B}]", "ACB"),
        ("$setElementOrder/env: [{name: B}, {name: X}], env: [{name: X}]", "ABXC"),
    ] {
        let patched = container(fields);
        let names: String =
            patched["env"].as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect();
        assert_eq!(names, order, "{fields}");
    }
}

#[test]
fn a_strategic_patch_changes_only_what_it_names() {
    let mut expected = pod()["spec"]["containers"][0].clone();
    expected["command"] = json!(["z"]);
    expected["env"][1]["value"] = "2".into();
    assert_eq!(container("command: [z], env: [{name: B, value: '2'}]"), expected);
}

#[test]
fn strategic_directives_take_effect() {
    for (patch, pointer, expected) in [
        ("metadata: {labels: {a: null, b: '2'}}", "/metadata/labels", json!({"b": "2"})),
        ("metadata: {labels: {$patch: replace, b: '2'}}", "/metadata/labels", json!({"b": "2"})),
        ("metadata: {labels: {$patch: delete}}", "/metadata/labels", json!({})),
        ("metadata: {finalizers: [c, a]}", "/metadata/finalizers", json!(["c", "a", "b"])),
        ("metadata: {$deleteFromPrimitiveList/finalizers: [a]}", "/metadata/finalizers", json!(["b"])),
        ("spec: {tolerations: [{$patch: replace}, {key: a}]}", "/spec/tolerations", json!([{"key": "a"}])),
        (
            "spec: {volumes: [{name: v, $retainKeys: [name, emptyDir], emptyDir: {}}]}",
            "/spec/volumes",
            json!([{"name": "v", "emptyDir": {}}]),
        ),
    ] {
        assert_eq!(apply("etcd+strategic.yaml", patch).unwrap().pointer(pointer), Some(&expected), "{patch}");
    }
}

#[test]
fn a_merge_patch_replaces_lists() {
    let patched = apply("etcd+merge.json", r#"{"spec": {"containers": [{"name": "d"}], "volumes": null}}"#).unwrap();
    assert_eq!(patched, json!({"metadata": pod()["metadata"], "spec": {"containers": [{"name": "d"}]}}));
}

#[test]
fn a_json_patch_runs_its_operations() {
    let patch = "- {op: add, path: /spec/containers/0/command/-, value: --v=2}\n\
                 - {op: move, from: /metadata/labels/a, path: /metadata/labels/x~1y}";
    let patched = apply("etcd+json.yaml", patch).unwrap();
    assert_eq!(patched["spec"]["containers"][0]["command"], json!(["x", "--v=2"]));
    assert_eq!(patched["metadata"]["labels"], json!({"x/y": "1"}));
}

#[test]
fn patches_apply_by_file_name_then_by_document_and_only_to_their_target() {
    let add = |word: &str| format!("[{{op: add, path: /-/-, value: {word}}}]\n");
    let two = [add("b"), add("c")].join("---\n");
    let files = [("etcd2+json.yaml", &*two), ("kube-scheduler+json.yaml", &add("s")), ("etcd1+json.yaml", &add("a"))];
    let (patches, _) = folder(&files).unwrap();
    assert_eq!(patches.apply("etcd", json!({"-": []})).unwrap(), json!({"-": ["a", "b", "c"]}));
    assert_eq!(patches.last_file("etcd"), Some("/p/etcd2+json.yaml"));
}

#[test]
fn other_files_are_ignored_with_a_warning() {
    let (patches, warnings) = folder(&[("README.md", "{"), ("apiserver.yaml", "{"), ("etcd.yml", "{")]).unwrap();
    assert_eq!(patches, Patches::default());
    let files: Vec<_> = warnings.iter().map(|warning| warning.file.as_str()).collect();
    assert_eq!(files, ["/p/README.md", "/p/apiserver.yaml", "/p/etcd.yml"]);
}

#[test]
fn all_wrong_files_are_refused_at_once() {
    let files = [
        ("etcd0.yaml", "\n\n- op: add"),
        ("etcd1+json.yaml", "a: 1"),
        ("etcd2+jsno.yaml", ""),
        ("etcd3.yaml", "a: b: c"),
    ];
    let message = folder(&files).unwrap_err().to_string();
    let starts = [
        "/p/etcd0.yaml:3: this patch must be a map",
        "/p/etcd1+json.yaml:1: this is not a JSON patch",
        "/p/etcd2+jsno.yaml: `+jsno` must be",
        "/p/etcd3.yaml:1: this is not valid YAML",
    ];
    assert_eq!(message.lines().count(), starts.len(), "{message}");
    assert!(message.lines().zip(starts).all(|(line, start)| line.starts_with(start)), "{message}");
}

#[test]
fn a_patch_that_cannot_apply_names_its_file_and_line() {
    for (name, text, cause) in [
        ("etcd.yaml", "{}\n---\nspec: {containers: [{image: i}]}", "each item of `containers` needs a `name`"),
        ("etcd.yaml", "{}\n---\nspec: {$patch: drop}", "merge, replace or delete"),
        ("etcd+json.yaml", "[]\n---\n- {op: remove, path: /spec/nothing}", "/spec/nothing"),
        ("etcd+json.yaml", "[]\n---\n- {op: replace, path: '', value: 1}", "no document"),
    ] {
        let message = apply(name, text).unwrap_err().to_string();
        assert!(
            message.starts_with(&format!("/p/{name}:3: cannot patch etcd: ")) && message.contains(cause),
            "{message}"
        );
    }
}
