use std::num::NonZeroU16;

use crate::GoDuration;

sections! {
    /// What kubeadm's documents cannot say. It holds for the whole cluster.
    KadmConfiguration {
        /// Whether `init` ends by moving the control plane into a DaemonSet and two Deployments.
        "selfHost" self_host: bool = true,
        /// Whether nodes run the agent. Without it there is no handover and no self-hosting.
        "agent" agent: bool = true,
        /// Whether the masters run the discovery service, so that nodes can join without anonymous API requests.
        "discoveryService" discovery_service: bool,
        "snapshots" snapshots: Snapshots,
    }

    /// The snapshots that each master's agent takes of its own etcd member.
    Snapshots {
        /// `0s` turns them off.
        "interval" interval: GoDuration = GoDuration::hours(12),
        "keep" keep: NonZeroU16 = NonZeroU16::MIN.saturating_add(5),
        /// Whether each also holds the cluster's keys and configuration.
        "withKeys" with_keys: bool,
    }
}

impl KadmConfiguration {
    /// What kubeadm does: static pods and no agent.
    pub fn like_kubeadm() -> Self {
        Self { self_host: false, agent: false, ..Self::default() }
    }
}
