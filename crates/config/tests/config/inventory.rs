//! The keys of an inventory that a plan does not show, and logins.

use kadm_config::{ControlPlane, Kind, Logins, Strictness, inventory::Inventory, patch::Patches};
use serde_json::json;

use crate::support::facts;

fn control_plane(keys: &str) -> ControlPlane {
    let text = format!("nodes: [{{address: 10.0.0.1, role: [controlplane, etcd]}}]\n{keys}");
    let inventory = Inventory::parse("cluster.yml", text.as_bytes()).unwrap();
    let mut documents = inventory.input().load(&Kind::FOR_INIT, Strictness::Refuse).unwrap();
    inventory.place(&mut documents, inventory.first(), [10, 0, 0, 1].into());
    documents.control_plane(&facts(), Patches::default()).unwrap().0
}

#[test]
fn both_forms_of_the_snapshot_schedule_are_read() {
    for (keys, interval, keep) in [
        ("snapshot: true, creation: 6h, retention: 25h", "6h0m0s", 5),
        ("snapshot: false", "0s", 6),
        ("creation: 1h, backup_config: {interval_hours: 3, retention: 9}", "3h0m0s", 9),
        ("snapshot: true, backup_config: {enabled: false}", "0s", 6),
    ] {
        let snapshots = control_plane(&format!("services: {{etcd: {{{keys}}}}}")).cluster.kadm.snapshots;
        assert_eq!((snapshots.interval.to_string().as_str(), snapshots.keep.get()), (interval, keep), "{keys}");
    }
}

#[test]
fn kube_proxys_flags_become_fields() {
    let flags =
        "proxy-mode: ipvs, ipvs-strict-arp: true, conntrack-min: 5, nodeport-addresses: 'a, b', feature-gates: A=true";
    let proxy = control_plane(&format!("services: {{kubeproxy: {{extra_args: {{{flags}}}}}}}")).cluster.proxy.0;
    let found =
        json!([proxy["mode"], proxy["ipvs"], proxy["conntrack"], proxy["nodePortAddresses"], proxy["featureGates"]]);
    assert_eq!(found, json!(["ipvs", {"strictARP": true}, {"min": 5}, ["a", "b"], {"A": true}]));
}

#[test]
fn a_clouds_sections_become_its_file_and_text_stays_text() {
    let cloud = r#"cloud_provider: {name: vsphere, vsphereCloudProvider: {global: {password: "a\"\n[b]"}, virtual_center: {vc: {port: 443}}}}"#;
    let files = control_plane(cloud).node.extra_files.files;
    let expected = "[global]\npassword = \"a\\\"\\n[b]\"\n[virtualcenter \"vc\"]\nport = 443\n";
    assert_eq!(files["/etc/kubernetes/cloud-config"].expose(), expected);
}

#[test]
fn logins_reach_the_kubelets_file_and_no_record() {
    let registries = "private_registries: [{url: r.example, user: a, password: hush}, {url: r.example/team, user: b, password: 'x:y'}, {user: c, password: z}]";
    let control_plane = control_plane(registries);
    assert!(!json!(control_plane).to_string().contains("hush") && !format!("{control_plane:?}").contains("hush"));

    let file = control_plane
        .node
        .extra_files
        .logins
        .file_over(br#"{"credsStore": "own", "auths": {"https://old.example/": {"auth": "ZDpl"}}}"#);
    assert!(file.contains("credsStore"));
    let logins = Logins::parse(file.as_bytes());
    let user = |image| logins.for_image(image).map(|login| login.user.as_str());
    let images = [
        "r.example/etcd:1",
        "r.example/team/etcd:1",
        "r.example/teams/etcd",
        "busybox",
        "old.example/a",
        "r.example.org/etcd",
    ];
    assert_eq!(images.map(user), [Some("a"), Some("b"), Some("a"), Some("c"), Some("d"), None]);
    assert_eq!(logins.for_image(images[1]).unwrap().password.expose(), "x:y");
}
