//! Drops the flags that the new release no longer has, from the configuration and from pods that were edited.

use std::collections::BTreeSet;

use kadm_components::{Pod, etcd::flags as etcd_flags, merge::Edit};
use kadm_config::{
    Cluster, Component, EtcdVersion, Node, Version,
    removed_flags::{Program, is_removed},
};
use kadm_plan::{Plan, Step};

fn warnings(program: &str, flags: BTreeSet<String>, version: impl std::fmt::Display) -> Plan {
    let words =
        |flag| format!("{program} {version} has no flag `{flag}`, so it is dropped; take it out of your own files too");
    flags.into_iter().map(words).map(Step::Warning).collect()
}

/// It gives a warning for each.
pub fn from_configuration(cluster: &mut Cluster, node: &mut Node) -> Plan {
    let mut said = Plan::default();
    let (config, version) = (&mut cluster.config, &cluster.version);
    for (program, name, flags) in [
        (Program::Kubelet, "the kubelet", &mut node.registration.kubelet_extra_args),
        (Program::Component(Component::ApiServer), Component::ApiServer.name(), &mut config.api_server.extra_args),
        (
            Program::Component(Component::ControllerManager),
            Component::ControllerManager.name(),
            &mut config.controller_manager.extra_args,
        ),
        (Program::Component(Component::Scheduler), Component::Scheduler.name(), &mut config.scheduler.extra_args),
    ] {
        let removed = flags.0.extract_if(.., |flag| is_removed(program, flag.name.as_str(), version));

        said.push(warnings(name, removed.map(|flag| flag.name.to_string()).collect(), version));
    }
    said
}

/// etcd's flags are judged by its own version, and those that it has renamed are kept under their new names.
pub(super) fn from_pod(pod: &mut Pod, edits: &mut Vec<Edit>, version: &Version) -> Plan {
    let (component, etcd) = (pod.component(), EtcdVersion::of_image(pod.image()));
    let is_gone = |flag: &&str| match component {
        Component::Etcd => etcd.is_some_and(|etcd| etcd_flags::is_removed(flag, etcd)),
        _ => is_removed(Program::Component(component), flag, version),
    };

    let removed: BTreeSet<_> =
        pod.flags().into_iter().map(|(flag, _)| flag).filter(is_gone).map(str::to_owned).collect();
    removed.iter().for_each(|flag| pod.remove_flag(flag));
    edits.retain(|edit| !removed.iter().any(|flag| edit.path.ends_with(&format!("[--{flag}]"))));
    warnings(component.name(), removed, pod.image().rsplit(':').next().unwrap_or_default())
}
