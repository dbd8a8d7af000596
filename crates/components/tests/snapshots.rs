//! The manifests, standbys and workloads that the files in `testdata/snapshots` give.
#![cfg(test)]

use kadm_components::{Pod, Situation, handover, static_pod, workload::workload};
use kadm_config::{Component, Facts, Input, Kind, Strictness, Surroundings, patch::Patches, yaml};

const INPUTS: [(&str, &str); 2] = [
    ("default", include_str!("../../../testdata/snapshots/default.yaml")),
    ("customised", include_str!("../../../testdata/snapshots/customised.yaml")),
];

fn pods(input: &str, components: &[Component]) -> Vec<Pod> {
    let surroundings = Surroundings { host_name: "cp1".into(), ..Surroundings::default() };
    let facts = Facts { addresses: vec![[10, 77, 0, 11].into()], surroundings, ..Facts::default() };
    let documents = Input::parse("input", input.as_bytes()).unwrap().load(&Kind::FOR_INIT, Strictness::Refuse).unwrap();
    let (control_plane, _) = documents.control_plane(&facts, Patches::default()).unwrap();
    components.iter().map(|component| static_pod(&control_plane, *component, &Situation::default()).unwrap()).collect()
}

#[test]
fn static_pods() {
    for (name, input) in INPUTS {
        insta::assert_snapshot!(
            format!("{name}-static"),
            yaml::write_all(pods(input, &Component::ALL).iter().map(Pod::json))
        );
    }
}

#[test]
fn workloads() {
    for (name, input) in INPUTS {
        let workloads: Vec<_> = pods(input, &Component::CONTROL_PLANE).iter().map(|pod| workload(pod, 1)).collect();
        insta::assert_snapshot!(format!("{name}-workloads"), yaml::write_all(&workloads));
    }
}

#[test]
fn standbys() {
    let standbys = pods(INPUTS[1].1, &Component::CONTROL_PLANE)
        .into_iter()
        .map(|pod| handover::standby(pod, ("kadm/incarnation", "1")));
    insta::assert_snapshot!("customised-standbys", yaml::write_all(standbys.collect::<Vec<_>>().iter().map(Pod::json)));
}

#[test]
fn a_workloads_pod_goes_back_to_the_static_pod_that_it_came_from() {
    for pod in pods(INPUTS[0].1, &Component::CONTROL_PLANE) {
        let running = Pod::new(pod.component(), workload(&pod, 1)["spec"]["template"].take()).unwrap();
        let back = handover::as_static(&running, ([10, 77, 0, 11], 6443).into());
        assert_eq!((back.flags(), &back.json()["metadata"]), (pod.flags(), &pod.json()["metadata"]));
        assert!(back.json()["spec"]["nodeSelector"].is_null() && back.container()["ports"].is_null());
    }
}

#[test]
fn a_pod_that_needs_the_api_or_a_fixed_address_can_have_no_standby() {
    let server = pods(INPUTS[0].1, &[Component::ApiServer]).remove(0);
    assert_eq!(handover::obstacle(&server), None);
    let mut bound = server.clone();
    bound.set_flag("bind-address", "10.77.0.11");
    assert!(handover::obstacle(&bound).unwrap().contains("binds only 10.77.0.11"));
    let mut json = server.json().clone();
    json["spec"]["volumes"][0] = serde_json::json!({"name": "keys", "secret": {"secretName": "keys"}});
    assert!(handover::obstacle(&Pod::new(Component::ApiServer, json).unwrap()).unwrap().contains("needs the API"));
}
