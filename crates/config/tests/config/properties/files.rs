//! YAML, configurations and patches.

use kadm_config::{Kind, kubeconfig::Kubeconfig, migrate, patch::Patches, yaml};
use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::{Index, select, subsequence},
};
use serde_json::{Value, json};

use super::seeded;
use crate::support::*;

/// Text that YAML could take for something else.
fn awkward_text() -> BoxedStrategy<String> {
    prop_oneof![
        4 => "(?s).{0,8}",
        8 => "([-?:,#&*!|>'\"%@`\\[\\]{}\\\\ \t\n\r]|---|\\.\\.\\.|<<|~|null|y|No|0x|0o|[0-9]|e|_|\\.|\\.inf|a|s|\u{85}|\u{feff}){0,5}",
        4 => "([a-z#:-][a-z #:]{0,4}\n{1,2} ?){1,3}",
        1 => Just("k".repeat(1100)),
    ]
    .boxed()
}

fn tree(text: BoxedStrategy<String>) -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        1 => select(vec![Value::Null, true.into(), false.into()]),
        1 => prop_oneof![any::<i64>().prop_map(Value::from), any::<u64>().prop_map(Value::from), any::<f64>().prop_map(Value::from)],
        4 => text.clone().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            btree_map(text.clone(), inner, 0..4).prop_map(|map| json!(map))
        ]
    })
}

fn patch_words() -> BoxedStrategy<String> {
    "env|name|finalizers|a|\\$patch|delete|replace|\\$retainKeys|\\$setElementOrder/env|\\$deleteFromPrimitiveList/a"
        .boxed()
}

const INIT: &[&str] = &[
    "bootstrapTokens: [{token: abcdef.0123456789abcdef, description: TEXT, ttl: 0, usages: []}, {expires: '2030-01-31T12:00:00+01:00'}]",
    "nodeRegistration: {name: Node-A, criSocket: /run/c.sock, taints: [], kubeletExtraArgs: ARGS}",
    "localAPIEndpoint: {advertiseAddress: '2001:db8::1', bindPort: 8443}",
    "skipPhases: [TEXT, addon]",
    "patches: {directory: TEXT}",
];
const CLUSTER: &[&str] = &[
    "etcd: {external: {endpoints: ['https://[2001:db8::2]:2379'], caFile: /ca}}",
    "networking: {podSubnet: '10.244.0.0/16, fd00::/56', dnsDomain: A.Test}",
    "kubernetesVersion: latest-1.34",
    "apiServer: {extraArgs: ARGS, certSANs: ['*.A.test', '::1', '12'], extraVolumes: [{name: v, hostPath: /a/, mountPath: /b}]}",
    "featureGates: {PublicKeysECDSA: no}",
    "clusterName: TEXT",
];

prop_compose! {
    fn configuration()(
        init in subsequence(INIT, 0..=INIT.len()),
        cluster in subsequence(CLUSTER, 0..=CLUSTER.len()),
        text in awkward_text(),
        old in any::<bool>(),
    ) -> String {
        let (version, arguments) = if old { ("v1beta3", "{b: TEXT, a: 1}") } else { ("v1beta4", "[{name: a, value: TEXT}, {name: a}]") };
        let documents = [(Kind::Init, init), (Kind::Cluster, cluster)].map(|(kind, lines)| document(version, kind, &lines.join("\n")));
        let escaped: String = text.chars().map(|c| format!("\\U{:08x}", u32::from(c))).collect();
        documents.join("---\n").replace("ARGS", arguments).replace("TEXT", &format!("\"{escaped}\""))
    }
}

fn patches(name: &str, body: &Value) -> Patches {
    Patches::parse(vec![(name.into(), yaml::write(body).into())]).unwrap().0
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn yaml_reads_back(value in tree(awkward_text()).prop_filter("An empty document is skipped.", |value| !value.is_null())) {
        let text = yaml::write_all([&value, &value]);
        let read: Vec<_> = yaml::read(FILE, text.as_bytes()).unwrap().iter().map(yaml::Tree::to_json).collect();
        prop_assert_eq!(read, [value.clone(), value], "{}", text);
    }

    #[test]
    fn a_migrated_configuration_means_the_same(text in configuration()) {
        let before = load(&text)?;
        let after = load(yaml::write_all(&migrate(&before)))?;
        prop_assert_eq!(&after.init, &before.init);
        let [one, other] = [&before, &after].map(|documents| {
            documents.cluster_at(documents.version(&facts()).unwrap(), facts().addresses[0], &facts())
        });
        prop_assert_eq!(one, other);
    }

    #[test]
    fn a_damaged_configuration_is_read_or_refused_by_name(
        text in configuration(),
        edits in vec((any::<Index>(), 0..9_usize, prop_oneof![vec(any::<u8>(), 0..3), awkward_text().prop_map(String::into_bytes)]), 1..3),
    ) {
        let mut bytes = text.into_bytes();
        for (at, length, new) in edits {
            let start = at.index(bytes.len());
            bytes.splice(start..bytes.len().min(start + length), new);
        }
        let outcome = load(&bytes).and_then(|documents| documents.control_plane(&facts(), Patches::default()));
        for problem in outcome.err().into_iter().flat_map(|problems| problems.0).chain(Kubeconfig::parse(FILE, &bytes).err()) {
            prop_assert!(problem.file == FILE && !problem.message.ends_with(": "), "{}", problem);
        }
    }

    #[test]
    fn any_patch_gives_a_document_or_names_its_file(target in tree(patch_words()), body in tree(patch_words())) {
        for name in ["etcd.yaml", "etcd+merge.yaml"] {
            let patches = patches(name, &json!({"env": body}));
            match patches.apply("etcd", json!({"env": target})) {
                Ok(document) => prop_assert!(document.is_object()),
                Err(problem) => prop_assert_eq!(problem.file, name),
            }
        }
    }

    #[test]
    fn a_strategic_patch_sets_its_items_and_keeps_the_rest(
        old in btree_map("[a-e]", 0..3, 0..5),
        new in vec(("[a-e]", 0..3), 0..5),
    ) {
        let item = |name: &String, value: &i32| json!({"name": name, "value": value});
        let patches = patches("etcd.yaml", &json!({"env": new.iter().map(|(name, value)| item(name, value)).collect::<Value>()}));
        prop_assert_eq!(&serde_json::from_value::<Patches>(json!(patches))?, &patches);
        let document = json!({"env": old.iter().map(|(name, value)| item(name, value)).collect::<Value>()});
        let mut found = patches.apply("etcd", document).unwrap()["env"].as_array().unwrap().clone();
        found.sort_by_key(|item| item["name"].to_string());
        let mut expected = old;
        expected.extend(new);
        prop_assert_eq!(found, expected.iter().map(|(name, value)| item(name, value)).collect::<Vec<_>>());
    }

    #[test]
    fn a_json_patch_adds_exactly_its_value(value in tree(awkward_text())) {
        let patches = patches("etcd+json.yaml", &json!([{"op": "add", "path": "/a", "value": value}]));
        prop_assert_eq!(patches.apply("etcd", json!({})).unwrap(), json!({"a": value}));
    }
}
