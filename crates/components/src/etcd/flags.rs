//! The flags that etcd's minor releases have renamed or removed. It exits on an unknown one, and on two names for one.

use kadm_config::EtcdVersion;

use crate::Pod;

const EXPERIMENTAL: &str = "experimental-";
/// From 3.6 on these are feature gates. Every other experimental flag has only lost that word.
const GATES: [(&str, &str); 6] = [
    ("compact-hash-check-enabled", "CompactHashCheck"),
    ("enable-lease-checkpoint", "LeaseCheckpoint"),
    ("enable-lease-checkpoint-persist", "LeaseCheckpointPersist"),
    ("initial-corrupt-check", "InitialCorruptCheck"),
    ("stop-grpc-service-on-defrag", "StopGRPCServiceOnDefrag"),
    ("txn-mode-write-with-shared-buffer", "TxnModeWriteWithSharedBuffer"),
];
/// The minor release, with the flags that it has no successor for.
const REMOVED: [(u16, &str); 3] = [
    (5, "debug log-output log-package-levels"),
    (
        6,
        "enable-v2 experimental-enable-v2v3 proxy proxy-dial-timeout proxy-failure-wait proxy-read-timeout \
         proxy-refresh-interval proxy-write-timeout",
    ),
    (7, "discovery discovery-proxy"),
];

pub fn is_removed(flag: &str, version: EtcdVersion) -> bool {
    REMOVED.iter().any(|(minor, flags)| *minor <= version.minor && flags.split(' ').any(|it| it == flag))
}

/// Gives each experimental flag the name that the pod's own etcd has for it.
pub fn respell(pod: &mut Pod) {
    let Some(version) = EtcdVersion::of_image(pod.image()) else { return };
    // One that is turned off asks for nothing, so it can go without a word.
    let idle =
        pod.flags().into_iter().filter(|(flag, value)| is_removed(flag, version) && ["false", "off"].contains(value));
    idle.map(|(flag, _)| flag.to_owned()).collect::<Vec<_>>().iter().for_each(|flag| pod.remove_flag(flag));
    let renamed_in = |name: &str| if name == "backend-bbolt-freelist-type" { 5 } else { 6 };
    let old = pod.flags().into_iter().filter(|(flag, _)| !is_removed(flag, version)).filter_map(|(flag, value)| {
        let name = flag.strip_prefix(EXPERIMENTAL).filter(|name| version.minor >= renamed_in(name))?;
        Some((name.to_owned(), value.to_owned()))
    });
    for (name, value) in old.collect::<Vec<_>>() {
        pod.remove_flag(&format!("{EXPERIMENTAL}{name}"));
        let Some((_, gate)) = GATES.iter().find(|(flag, _)| *flag == name) else {
            pod.set_flag(&name, &value);
            continue;
        };
        let given = pod.flag("feature-gates").unwrap_or_default().split(',');
        let others = given.filter(|it| !it.is_empty() && it.split('=').next() != Some(gate)).map(str::to_owned);
        pod.set_flag("feature-gates", &others.chain([format!("{gate}={value}")]).collect::<Vec<_>>().join(","));
    }
}

#[cfg(test)]
mod tests {
    use kadm_config::Component;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_setting_keeps_its_meaning_under_the_name_that_the_image_knows() {
        let old = "etcd --feature-gates=InitialCorruptCheck=true --watch-progress-notify-interval=5s \
                   --experimental-watch-progress-notify-interval 1s --experimental-compact-hash-check-enabled \
                   --experimental-initial-corrupt-check=false --enable-v2=false";
        let respelt = |tag: &str| {
            let container =
                json!({"name": "etcd", "image": format!("etcd:{tag}"), "command": old.split(' ').collect::<Vec<_>>()});
            let mut pod = Pod::new(Component::Etcd, json!({"spec": {"containers": [container]}})).unwrap();
            respell(&mut pod);
            serde_json::from_value::<Vec<String>>(pod.container()["command"].clone()).unwrap().join(" ")
        };
        let new =
            "etcd --feature-gates=CompactHashCheck=true,InitialCorruptCheck=false --watch-progress-notify-interval=1s";
        assert_eq!(["3.5.32-0", "3.6.5-0", "v3.7.0", "custom"].map(respelt), [old, new, new, old]);
    }
}
