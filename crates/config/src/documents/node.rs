use std::{net::IpAddr, time::Duration};

use jiff::Timestamp;

use super::Arguments;
use crate::{
    AbsolutePath, CertificateKey, CriSocket, DnsName, Endpoint, GoDuration, LabelKey, LabelValue, Pin, Port, Token,
    TokenGroup, Version, layout,
};

sections! {
    /// The first control-plane node's own settings.
    InitConfiguration {
        "bootstrapTokens" bootstrap_tokens: Vec<BootstrapToken>,
        "dryRun" [V1beta4] dry_run: Option<bool>,
        "nodeRegistration" node_registration: NodeRegistration,
        "localAPIEndpoint" local_api_endpoint: ApiEndpoint,
        /// The key that protects the keys uploaded for other control-plane nodes.
        "certificateKey" certificate_key: Option<CertificateKey>,
        "skipPhases" skip_phases: Vec<String>,
        "patches" patches: PatchSource,
        "timeouts" [V1beta4] timeouts: Timeouts,
    }

    /// A joining node's settings.
    JoinConfiguration {
        "dryRun" [V1beta4] dry_run: Option<bool>,
        "nodeRegistration" node_registration: NodeRegistration,
        "caCertPath" ca_cert_path: AbsolutePath = AbsolutePath(format!("{}/ca.crt", layout::PKI_DIR)),
        "discovery" discovery: Discovery,
        /// Present when the node joins as a control-plane node.
        "controlPlane" control_plane: Option<JoinControlPlane>,
        "skipPhases" skip_phases: Vec<String>,
        "patches" patches: PatchSource,
        "timeouts" [V1beta4] timeouts: Timeouts,
    }

    ResetConfiguration {
        "cleanupTmpDir" cleanup_tmp_dir: Option<bool>,
        "certificatesDir" certificates_dir: Option<AbsolutePath>,
        "criSocket" cri_socket: Option<CriSocket>,
        "dryRun" dry_run: Option<bool>,
        "force" force: Option<bool>,
        "ignorePreflightErrors" ignore_preflight_errors: Vec<String>,
        "skipPhases" skip_phases: Vec<String>,
        "unmountFlags" unmount_flags: Vec<UnmountFlag>,
        "timeouts" timeouts: Timeouts,
    }

    UpgradeConfiguration {
        "apply" apply: UpgradeApply,
        "diff" diff: UpgradeDiff,
        "node" node: UpgradeNode,
        "plan" plan: UpgradePlan,
        "timeouts" timeouts: Timeouts,
    }

    UpgradeApply {
        "kubernetesVersion" kubernetes_version: Option<Version>,
        "allowExperimentalUpgrades" allow_experimental: Option<bool>,
        "allowRCUpgrades" allow_candidates: Option<bool>,
        "certificateRenewal" certificate_renewal: bool = true,
        "dryRun" dry_run: Option<bool>,
        "etcdUpgrade" etcd_upgrade: bool = true,
        /// Whether to go on without asking, and despite a skew that is only unusual.
        "forceUpgrade" force: Option<bool>,
        "ignorePreflightErrors" ignore_preflight_errors: Vec<String>,
        "patches" patches: PatchSource,
        "printConfig" print_config: Option<bool>,
        "skipPhases" skip_phases: Vec<String>,
        "imagePullPolicy" image_pull_policy: PullPolicy = PullPolicy::IfNotPresent,
        "imagePullSerial" image_pull_serial: Option<bool>,
    }

    UpgradeDiff {
        "kubernetesVersion" kubernetes_version: Option<Version>,
        "contextLines" context_lines: Option<u16>,
    }

    UpgradeNode {
        "certificateRenewal" certificate_renewal: bool = true,
        "dryRun" dry_run: Option<bool>,
        "etcdUpgrade" etcd_upgrade: bool = true,
        "ignorePreflightErrors" ignore_preflight_errors: Vec<String>,
        "patches" patches: PatchSource,
        "skipPhases" skip_phases: Vec<String>,
        "imagePullPolicy" image_pull_policy: PullPolicy = PullPolicy::IfNotPresent,
        "imagePullSerial" image_pull_serial: Option<bool>,
    }

    UpgradePlan {
        "kubernetesVersion" kubernetes_version: Option<Version>,
        "allowExperimentalUpgrades" allow_experimental: Option<bool>,
        "allowRCUpgrades" allow_candidates: Option<bool>,
        /// A plan never changes anything.
        "dryRun" dry_run: Option<bool>,
        "etcdUpgrade" etcd_upgrade: bool = true,
        "ignorePreflightErrors" ignore_preflight_errors: Vec<String>,
        "printConfig" print_config: Option<bool>,
    }

    BootstrapToken {
        /// `ID.SECRET`. The default is a random one.
        "token" token: Option<Token>,
        "description" description: Option<String>,
        /// How long the token lasts; `0s` is for ever. The default is 24 hours.
        "ttl" ttl: Option<GoDuration>,
        "expires" expires: Option<Timestamp>,
        "usages" usages: Vec<TokenUsage> = vec![TokenUsage::Signing, TokenUsage::Authentication],
        "groups" groups: Vec<TokenGroup> = vec![TokenGroup::nodes()],
    }

    NodeRegistration {
        /// The default is the host name.
        "name" name: Option<DnsName>,
        /// The default is the one well-known socket that exists.
        "criSocket" cri_socket: Option<CriSocket>,
        /// Left out, a control-plane node gets the control-plane taint. `[]` gives it none.
        "taints" taints: Option<Vec<Taint>>,
        "kubeletExtraArgs" kubelet_extra_args: Arguments,
        "ignorePreflightErrors" ignore_preflight_errors: Vec<String>,
        "imagePullPolicy" image_pull_policy: PullPolicy = PullPolicy::IfNotPresent,
        /// Whether to pull one image at a time. The default is side by side.
        "imagePullSerial" [V1beta4] image_pull_serial: Option<bool>,
    }

    ApiEndpoint {
        /// The default is the address of the default route.
        "advertiseAddress" advertise_address: Option<IpAddr>,
        "bindPort" bind_port: Port = Port::MIN.saturating_add(layout::API_PORT - 1),
    }

    PatchSource {
        /// A folder of files named `target[suffix][+strategic|+merge|+json].yaml` or `.json`.
        "directory" directory: Option<String>,
    }

    Timeouts {
        "controlPlaneComponentHealthCheck" control_plane: GoDuration = GoDuration::minutes(4),
        "kubeletHealthCheck" kubelet: GoDuration = GoDuration::minutes(4),
        "kubernetesAPICall" api_call: GoDuration = GoDuration::minutes(1),
        "etcdAPICall" etcd_call: GoDuration = GoDuration::minutes(2),
        "tlsBootstrap" tls_bootstrap: GoDuration = GoDuration::minutes(5),
        /// How long `join` keeps trying a cluster that does not answer or does not know the token.
        "discovery" discovery: Option<GoDuration>,
        "upgradeManifests" upgrade_manifests: GoDuration = GoDuration::minutes(5),
    }

    Discovery {
        "bootstrapToken" bootstrap_token: Option<TokenDiscovery>,
        "file" file: Option<FileDiscovery>,
        "tlsBootstrapToken" tls_bootstrap_token: Option<Token>,
        "timeout" [V1beta3] timeout: Option<GoDuration>,
    }

    TokenDiscovery {
        "token" token: Option<Token>,
        "apiServerEndpoint" api_server_endpoint: Option<Endpoint>,
        "caCertHashes" ca_cert_hashes: Vec<Pin>,
        "unsafeSkipCAVerification" unsafe_skip_ca_verification: Option<bool>,
    }

    JoinControlPlane {
        "localAPIEndpoint" local_api_endpoint: ApiEndpoint,
        "certificateKey" certificate_key: Option<CertificateKey>,
    }
}

records! {
    FileDiscovery {
        "kubeConfigPath" kubeconfig_path: String;
    }

    Taint {
        "key" key: LabelKey, "effect" effect: TaintEffect;
        "value" value: Option<LabelValue>,
        "timeAdded" time_added: Option<Timestamp>,
    }
}

words! {
    TokenUsage { Signing = "signing", Authentication = "authentication" }
    PullPolicy { Always = "Always", IfNotPresent = "IfNotPresent", Never = "Never" }
    TaintEffect { NoSchedule = "NoSchedule", PreferNoSchedule = "PreferNoSchedule", NoExecute = "NoExecute" }
    UnmountFlag { Force = "MNT_FORCE", Detach = "MNT_DETACH", Expire = "MNT_EXPIRE", NoFollow = "UMOUNT_NOFOLLOW" }
}

impl std::fmt::Display for Taint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let value = self.value.as_ref().map(|value| format!("={value}")).unwrap_or_default();
        write!(f, "{}{value}:{}", self.key, self.effect)
    }
}

impl Taint {
    pub fn control_plane() -> Self {
        let key = LabelKey(layout::CONTROL_PLANE_LABEL.into());
        Self { key, effect: TaintEffect::NoSchedule, value: None, time_added: None }
    }
}

impl BootstrapToken {
    /// When a token that is made at `now` ends, if ever.
    pub fn expiry(&self, now: Timestamp) -> Option<Timestamp> {
        let ttl = self.ttl.unwrap_or(GoDuration::hours(24)).0;
        let whole_second = |time: Timestamp| Timestamp::from_second(time.as_second()).ok();
        self.expires.or_else(|| whole_second(now.checked_add(ttl).ok()?).filter(|_| ttl != Duration::ZERO))
    }
}
