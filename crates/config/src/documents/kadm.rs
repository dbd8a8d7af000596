sections! {
    /// What kubeadm's documents cannot say. It holds for the whole cluster.
    KadmConfiguration {
        /// Whether `init` ends by moving the control plane into a DaemonSet and two Deployments.
        "selfHost" self_host: bool = true,
        /// Whether nodes run the agent. Without it there is no handover and no self-hosting.
        "agent" agent: bool = true,
        /// Whether the masters run the discovery service, so that nodes can join without anonymous API requests.
        "discoveryService" discovery_service: bool,
    }
}

impl KadmConfiguration {
    /// What kubeadm does: static pods and no agent.
    pub fn like_kubeadm() -> Self {
        Self { self_host: false, agent: false, ..Self::default() }
    }
}
