//! A controller manager or a scheduler can be healthy, and still keep its own undoing from being rolled out.

use kadm_config::{Component, yaml};
use serde_json::Value;

use super::KnownGood;

/// Each controller that a rollout needs, under its short name and its long one.
const ROLLOUT_CONTROLLERS: [&str; 3] = ["daemonset", "deployment", "replicaset"];

impl KnownGood {
    /// Why a controller manager or a scheduler of this spec would roll no workload, if there is a reason.
    pub fn obstacle_to_rollouts(&self) -> Option<String> {
        match self.pod.component() {
            Component::ControllerManager => {
                let lists = self.pod.flags().into_iter().filter(|(flag, _)| *flag == "controllers");
                let given: Vec<_> =
                    lists.flat_map(|(_, list)| list.split(',')).map(|it| it.trim_end_matches("-controller")).collect();
                // The first mention decides.
                let is_on = |name: &str| match given.iter().find(|it| it.trim_start_matches('-') == name) {
                    Some(mention) => !mention.starts_with('-'),
                    None => given.is_empty() || given.contains(&"*"),
                };
                let off = ROLLOUT_CONTROLLERS.into_iter().find(|name| !is_on(name))?;
                Some(format!("its {off} controller is off, so no rollout could end"))
            }
            Component::Scheduler => {
                let config = yaml::read_one("", self.files.get(self.pod.flag("config")?)?.as_bytes()).ok()?;
                let profiles = config["profiles"].as_array().filter(|profiles| !profiles.is_empty())?;
                let is_default =
                    |it: &Value| it["schedulerName"].as_str().is_none_or(|name| name == "default-scheduler");
                (!profiles.iter().any(is_default))
                    .then(|| "it has no profile default-scheduler, so no rollout could end".into())
            }
            Component::ApiServer | Component::Etcd => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use kadm_components::Pod;

    use serde_json::json;

    use super::*;

    fn rolls(component: Component, flag: &str, file: &str) -> bool {
        let container = json!({"name": component.name(), "command": [component.name(), flag]});
        let pod = Pod::new(component, json!({"spec": {"containers": [container]}})).unwrap();
        KnownGood { pod, files: [("/file".into(), file.into())].into() }.obstacle_to_rollouts().is_none()
    }

    #[test]
    fn a_rollout_needs_three_controllers_and_the_default_scheduler() {
        let lists = [
            "*,tokencleaner",
            "*,-job",
            "daemonset,deployment-controller,replicaset",
            "*,-deployment",
            "-daemonset-controller,*",
            "job",
        ];
        let found = lists.map(|list| rolls(Component::ControllerManager, &format!("--controllers={list}"), ""));
        assert_eq!(found, [true, true, true, false, false, false]);
        assert!(rolls(Component::ControllerManager, "--v=2", ""));
        let files = [
            "kind: K",
            "profiles: [{}]",
            "profiles: [{schedulerName: a}, {schedulerName: default-scheduler}]",
            "profiles: [{schedulerName: a}]",
        ];
        assert_eq!(files.map(|file| rolls(Component::Scheduler, "--config=/file", file)), [true, true, true, false]);
    }
}
