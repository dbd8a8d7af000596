//! The flags that Kubernetes' releases have removed, by their release notes. A program exits on a flag it does not
//! know.

use crate::{Component, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Kubelet,
    Component(Component),
}

/// The minor release, the program, and the flags.
const REMOVED: [(u16, Program, &str); 5] = [
    (33, Program::Component(Component::ApiServer), "cloud-config cloud-provider"),
    (34, Program::Kubelet, "cloud-config register-schedulable"),
    (35, Program::Kubelet, "pod-infra-container-image"),
    (37, Program::Component(Component::ControllerManager), "concurrent-service-syncs"),
    (
        37,
        Program::Kubelet,
        "application-metrics-count-limit boot-id-file container-hints containerd containerd-namespace \
         enable-load-reader event-storage-age-limit event-storage-event-limit global-housekeeping-interval \
         log-cadvisor-usage machine-id-file storage-driver-buffer-duration storage-driver-db storage-driver-host \
         storage-driver-password storage-driver-secure storage-driver-table storage-driver-user",
    ),
];

pub fn is_removed(program: Program, flag: &str, version: &Version) -> bool {
    // The programs take an underscore for a hyphen.
    let flag = flag.replace('_', "-");
    REMOVED
        .iter()
        .any(|(minor, of, flags)| *minor <= version.minor && *of == program && flags.split(' ').any(|it| it == flag))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_is_gone_from_its_release_on_and_only_from_its_program() {
        let kubelet = |flag, minor| is_removed(Program::Kubelet, flag, &Version::new(minor, 0));
        assert_eq!([34, 35, 38].map(|minor| kubelet("pod-infra-container-image", minor)), [false, true, true]);
        assert_eq!(
            ["cloud-provider", "boot_id_file", "containerd-name"].map(|flag| kubelet(flag, 37)),
            [false, true, false]
        );
    }
}
