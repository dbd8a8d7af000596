//! What scripts rely on: exit codes, JSON, dry runs, and the reference.

use serde_json::Value;

use crate::Scratch;

#[test]
fn the_command_reference_is_current() {
    let generated = Scratch::new().ok("kadm reference");
    let hint = "run `cargo run -q -p kadm -- reference > docs/commands.md`";
    assert!(generated == include_str!("../../../../docs/commands.md").trim_end(), "{hint}");
}

#[test]
fn json_output_is_events_and_then_a_result_or_an_error() {
    let scratch = Scratch::new();
    let events = |text: &str| text.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>();
    let done = events(&scratch.ok("certs -o json"));
    assert_eq!((&done[0]["event"], &done[1]["action"]), (&"phase-started".into(), &"create".into()));
    assert_eq!(done[done.len() - 1]["event"], "result");
    let (code, stdout, _) = scratch.run("certs -o json --node-name cp_1");
    let failure = &events(&stdout)[0];
    assert_eq!((code, &failure["event"], &failure["kind"]), (3, &"error".into(), &"input".into()));
}

#[test]
fn a_dry_run_shows_the_difference_from_what_is_there_and_no_secret() {
    let scratch = Scratch::new();
    let render = "kadm render --config c.yaml --out r";
    let before = scratch.files();
    let fresh = scratch.ok(&format!("{render} --dry-run"));
    assert!(
        fresh.contains("would create r/root/etc/kubernetes/admin.conf")
            && !fresh.contains("PRIVATE")
            && !fresh.contains("key-data")
    );
    assert_eq!(scratch.files(), before);

    scratch.ok(render);
    let before = scratch.files();
    let changed = scratch.ok(&format!("{render} --dry-run --pod-network-cidr 10.5.0.0/16"));
    assert!(changed.contains("+    - --cluster-cidr=10.5.0.0/16") && !changed.contains("kube-scheduler"), "{changed}");
    scratch.ok(render);
    assert_eq!(scratch.files(), before);
}

#[test]
fn bad_usage_is_refused_without_repeating_a_secret() {
    let scratch = Scratch::new();
    scratch.refuses("kadm phase addons --root r", "unexpected argument '--root'");
    scratch.refuses("certs -o yaml", "must be text or json");
    scratch.refuses("kadm token generate abcdef.0123456789abcdef", "'abcdef.<hidden>'");
    scratch.refuses("kadm token create --certificate-key myphrase", "64 hexadecimal digits");
    scratch.refuses("kadm config validate --config /dev/zero", "limit of 16 MiB");
}

#[test]
fn a_mirror_and_a_newer_release_give_kubeadms_image_names() {
    let (code, stdout, stderr) =
        Scratch::new().run("kadm config images list --kubernetes-version 1.99.0 --image-repository mirror.example/k8s");
    assert!(code == 0 && stderr.contains("newer than this kadm knows"), "{stderr}");
    assert!(
        stdout.contains("mirror.example/k8s/kube-apiserver:v1.99.0\n")
            && stdout.contains("mirror.example/k8s/coredns:v"),
        "{stdout}"
    );
}

#[test]
fn printed_defaults_are_valid_and_a_migrated_file_keeps_its_meaning() {
    let scratch = Scratch::new();
    for what in [
        "init-defaults --component-configs KubeletConfiguration,KubeProxyConfiguration",
        "join-defaults",
        "reset-defaults",
        "upgrade-defaults",
    ] {
        assert_eq!(
            scratch.ok(&format!("kadm config print {what} > d.yaml; kadm config validate --config d.yaml")),
            "ok"
        );
    }
    let migrated = scratch.ok(
        "printf 'apiVersion: kubeadm.k8s.io/v1beta3\\nkind: ClusterConfiguration\\nscheduler: {extraArgs: {v: 2}}\\n' > old.yaml
         kadm config migrate --old-config old.yaml --new-config new.yaml; cat new.yaml",
    );
    assert!(migrated.contains("v1beta4") && migrated.contains("- name: v\n    value: \"2\""), "{migrated}");
    assert!(scratch.ok("kadm completion bash > done.sh; . ./done.sh; complete -p kadm").contains("_kadm"));
}
