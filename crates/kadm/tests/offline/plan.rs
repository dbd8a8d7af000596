//! `kadm plan`, and with it what each key of an inventory does.

use serde_json::{Value, json};

use crate::Scratch;

const ONE: &str = "kubernetes_version: v1.34.3-rancher1-1\nnodes:\n- {address: 10.0.0.1, role: [controlplane, etcd]}\n";

fn scratch(inventory: &str) -> Scratch {
    let scratch = Scratch::new();
    std::fs::write(scratch.0.path().join("i.yml"), inventory).unwrap();
    scratch
}

/// The plan, and the warnings.
fn plan(inventory: &str, flags: &str) -> (Value, String) {
    let (code, stdout, stderr) = scratch(inventory).run(&format!("kadm plan --inventory i.yml -o json {flags}"));
    assert_eq!(code, 0, "{stderr}");
    (serde_json::from_str(&stdout).unwrap(), stderr)
}

fn process<'a>(plan: &'a Value, node: usize, name: &str) -> &'a Value {
    plan["nodes"][node]["processes"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
}

/// Each value that a process is given for a flag.
fn flag<'a>(process: &'a Value, name: &str) -> Vec<&'a str> {
    let words = process["command"].as_array().unwrap().iter().filter_map(Value::as_str);
    words.filter_map(|word| word.strip_prefix(&format!("--{name}="))).collect()
}

#[test]
fn each_mix_of_roles_gets_its_processes_taints_and_place_in_the_order() {
    let nodes = "- {address: 10.0.0.2, role: [worker]}\n- {address: 10.0.0.3, role: [controlplane, worker]}\n\
                 - {address: db.example, role: [etcd]}\n- {address: 10.0.0.5, role: [worker, etcd]}\n";
    let (plan, warnings) = plan(&format!("{ONE}{nodes}"), "");
    let names = |node: &Value, list: &str, key: &str| {
        node[list].as_array().unwrap().iter().map(|it| it[key].clone()).collect::<Value>()
    };
    let found: Value = plan["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([names(it, "processes", "name")[0], names(it, "taints", "effect")]))
        .collect();
    assert_eq!(
        found,
        json!([
            ["etcd", ["NoSchedule"]],
            ["kubelet", []],
            ["kube-apiserver", []],
            ["etcd", ["NoExecute"]],
            ["etcd", []]
        ])
    );
    assert_eq!(
        names(&plan, "order", "nodes"),
        json!([["10.0.0.1"], ["db.example", "10.0.0.5"], ["10.0.0.3"], ["10.0.0.2"]])
    );
    let members = "https://10.0.0.1:2379,https://db.example:2379,https://10.0.0.5:2379";
    assert_eq!(flag(process(&plan, 2, "kube-apiserver"), "etcd-servers"), [members]);
    assert_eq!(flag(process(&plan, 3, "etcd"), "listen-peer-urls"), ["https://<db.example>:2380"]);
    assert_eq!(warnings, "");
}

#[test]
fn flags_merge_in_order_and_admission_plugins_do_not_repeat() {
    let services = "services:\n  kube-api:\n    always_pull_images: true\n    service_node_port_range: 1-9\n    \
                    extra_args_array: {api-audiences: [a, b]}\n    extra_args:\n      \
                    enable-admission-plugins: AlwaysPullImages,NodeRestriction,PodNodeSelector,PodPreset\n      \
                    service-node-port-range: 2-8\n      allow-privileged: false\n      insecure-port: 0\n      profiling: true\n      \
                    feature-gates: RemoveSelfLink=false,A=true\n      audit-log-path: /var/log/own/audit.log\n";
    let (plan, warnings) = plan(&format!("{ONE}{services}"), "--profile hardened");
    let server = process(&plan, 0, "kube-apiserver");
    for (name, values) in [
        ("enable-admission-plugins", &["NodeRestriction,AlwaysPullImages,PodNodeSelector"][..]),
        ("service-node-port-range", &["2-8"]),
        ("allow-privileged", &["false"]),
        ("api-audiences", &["a", "b"]),
        ("insecure-port", &[]),
        ("profiling", &["true"]),
        ("feature-gates", &["A=true"]),
        ("audit-log-maxage", &["30"]),
    ] {
        assert_eq!(flag(server, name), values, "{name}");
    }
    assert!(server["mounts"].to_string().contains("\"/var/log/own\""));
    for words in ["PodPreset", "insecure-port", "own `profiling`"] {
        assert!(warnings.contains(words), "{words} is not in: {warnings}");
    }
}

#[test]
fn blanks_are_not_set_and_meaningless_keys_share_one_warning() {
    let blank = "- {address: 10.0.0.2, internal_address: '', hostname_override: null, role: [worker], user: '', labels: {}}\n\
                 prefix_path: ''\naddons: ''\nauthentication: {strategy: '', sans: [''], webhook: null}\nssh_agent_auth: false\n\
                 services: {etcd: {image: '', snapshot: null, uid: 0, extra_args: {name: ''}}, kubelet: {cluster_dns_server: ''}}\n";
    assert_eq!(
        plan(&format!("{ONE}{blank}"), ""),
        plan(&format!("{ONE}- {{address: 10.0.0.2, role: [worker]}}\n"), "")
    );

    let meaningless = "- {address: 10.0.0.2, role: [worker], user: a, ssh_key: b}\ningress: {provider: nginx}\n\
                       services: {scheduler: {image: 'rancher/hyperkube:v1', win_extra_env: [A=b]}}\n";
    let keys = "ingress, nodes.ssh_key, nodes.user, services.scheduler.image, services.scheduler.win_extra_env";
    assert_eq!(
        plan(&format!("{ONE}{meaningless}"), "").1,
        format!("warning: i.yml: these keys have no meaning here: {keys}")
    );
}

#[test]
fn a_plan_has_the_same_bytes_anywhere_and_no_secret() {
    let secrets = "private_registries: [{url: r.example, user: u, password: hush, is_default: true}]\n\
                   authentication: {strategy: x509|webhook, webhook: {config_file: 'token: hush'}}\n\
                   cloud_provider: {name: openstack, openstackCloudProvider: {global: {password: hush}}}\n\
                   addons: '{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: hush}}'\n\
                   services:\n  kubelet: {extra_env: [AWS_SECRET_ACCESS_KEY=hush, 'HTTPS_PROXY=http://u:hush/1@proxy', 'http_proxy=u:hush@proxy']}\n  \
                   kube-api: {extra_args: {oidc-client-secret: hush}, secrets_encryption_config: {enabled: true, custom_config: {a: hush}}}\n";
    let scratch = scratch(&format!("{ONE}{secrets}"));
    for form in ["", "-o json", "--node 10.0.0.1"] {
        let command = format!("kadm plan --inventory i.yml {form} 2>&1");
        let first = scratch.ok(&command);
        assert_eq!(first, scratch.ok(&format!("HTTPS_PROXY=http://elsewhere TZ=Asia/Tokyo {command}")));
        assert!(
            !first.contains("hush") && (form.is_empty() || first.contains("r.example/kube-apiserver:v1.34.3")),
            "{first}"
        );
    }
}

#[test]
fn a_version_outside_the_table_needs_the_flag() {
    let old = ONE.replace("v1.34.3", "v1.24.10");
    scratch(&old).refuses("kadm plan --inventory i.yml", "--kubernetes-version");
    assert_eq!(plan(&old, "--kubernetes-version 1.33.4").0["kubernetesVersion"], "v1.33.4");
}

#[test]
fn a_cluster_that_cannot_be_built_is_refused_with_its_line() {
    for (more, expected) in [
        (
            "- {address: 10.0.0.1, hostname_override: b, role: [worker]}",
            "i.yml:4: nodes[1]: nodes[0] has the address 10.0.0.1",
        ),
        ("- {address: a.example, internal_address: 10.0.0.1, role: [worker]}", "has the address 10.0.0.1"),
        ("- {address: 10.0.0.2, hostname_override: 10.0.0.1, role: [worker]}", "has the name 10.0.0.1"),
        ("- {address: 'fd00::2', role: [worker]}", "hostname_override"),
        ("- {address: 'fd00::2', hostname_override: b, role: [worker]}", "family"),
        ("- {address: 10.0.0.2, role: [master]}", "\"master\" is not one of"),
        ("- {address: 10.0.0.2}", "nodes[1].role: this field is required"),
        ("- {address: 10.0.0.2, role: [worker], labels: {a: 'b,c=d'}}", "nodes[1].labels.a"),
        ("services: {etcd: {external_urls: ['https://e:2379']}}", "excludes nodes with the role etcd"),
        ("services: {kubelet: {extra_env: [hush]}}", "extra_env[0]: this must be NAME=VALUE"),
        ("services: {kubelet: {cluster_dns_server: 10.96.0.10}}", "i.yml:4: services.kubelet.cluster_dns_server"),
        ("services: {kube-controller: {cluster_cidr: 10.43.0.0/16}}", "i.yml:4: services.kube-controller.cluster_cidr"),
        ("services: {scheduler: {extra_binds: [relative]}}", "HOST-PATH:CONTAINER-PATH"),
        ("services: {kubeproxy: {extra_args: {proxy-mod: ipvs}}}", "Did you mean `proxy-mode`"),
        ("services: {kube-controller: {extra_args: {cluster-cidr: 10.1.0.0/16}}}", "use the key cluster_cidr"),
        ("addons: 'kind: Pod'", "i.yml: addons:1: this object needs `apiVersion`"),
    ] {
        scratch(&format!("{ONE}{more}\n")).refuses("kadm plan --inventory i.yml", expected);
    }
    scratch(&ONE.replace("controlplane", "worker")).refuses("kadm plan --inventory i.yml", "no control-plane node");
    scratch(&ONE.replace("etcd", "worker")).refuses("kadm plan --inventory i.yml", "no etcd");
    scratch(ONE).refuses("kadm plan --inventory c.yaml", "--config");
    scratch(ONE).refuses("kadm plan --inventory i.yml --node other", "has no node other");
    assert!(plan(&format!("{ONE}- {{address: 10.0.0.2, role: [etcd]}}\n"), "").1.contains("use an odd number"));
}

#[test]
fn a_rendered_hardened_control_plane_has_only_private_files_and_keeps_its_key() {
    let scratch = Scratch::new();
    let render =
        "kadm render --config c.yaml --profile hardened --out out; cat out/root/etc/kubernetes/kadm/encryption.yaml";
    assert_eq!(scratch.ok(render), scratch.ok(render));
    assert_eq!(scratch.ok("find out -type f -perm /077"), "");
}
