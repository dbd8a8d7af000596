//! Each command, with the flags that are its own.

use std::path::PathBuf;

use clap::{Args, Subcommand, builder::PossibleValuesParser};
use kadm_config::{Endpoint, GoDuration, Version};
use kadm_state::{assets::RequiredPod, rotation::Key};

use super::shared::takes;

const CLUSTER: &str = "config apiserver-advertise-address apiserver-bind-port apiserver-cert-extra-sans cert-dir control-plane-endpoint \
                       cri-socket discovery-service feature-gates image-repository kubernetes-version node-name patches pod-network pod-network-cidr profile service-cidr \
                       service-dns-domain vip";
const INVENTORY: &str = "inventory node";
const PRINTING: &str = "output allow-missing-template-keys show-managed-fields";
const IMAGES: &str = "config feature-gates image-repository kubernetes-version kubeconfig";

const JOIN: &str = "apiserver-advertise-address apiserver-bind-port certificate-key config cri-socket discovery-file discovery-token \
    discovery-token-ca-cert-hash discovery-token-unsafe-skip-ca-verification ignore-preflight-errors node-name patches skip-phases tls-bootstrap-token token";
const UPGRADE: &str = "config ignore-preflight-errors kubeconfig patches skip-phases";
const CHANGING: &str = "dry-run output";

#[derive(Subcommand)]
pub enum Command {
    /// Make this machine the first control-plane node of a new cluster
    #[command(args = takes(&[CLUSTER, INVENTORY, CHANGING, "bundle certificate-key ignore-preflight-errors no-self-host skip-phases token token-ttl"]))]
    Init(Init),
    /// Make this machine a node of a cluster
    #[command(args = takes(&[JOIN, INVENTORY, CHANGING, "bundle"]))]
    Join {
        /// A control-plane node, unless a join string names it
        #[arg(value_name = "HOST:PORT")]
        endpoint: Option<String>,
        /// For a control-plane node, not for a worker
        #[arg(long)]
        control_plane: Option<bool>,
    },
    /// Run one phase of `init`
    #[command(args = takes(&[CLUSTER, INVENTORY, CHANGING]))]
    Phase {
        #[command(flatten)]
        assets: Assets,
        /// Go back to static pods
        #[arg(long)]
        undo: Option<bool>,
    },
    /// Make or check the one file that installs a bare machine
    #[command(subcommand)]
    Bundle(super::bundle::Bundle),
    /// Manage the tokens that join nodes
    #[command(subcommand)]
    Token(Token),
    /// Show this node and its cluster; exit with 7 when something needs attention
    #[command(args = takes(&["output"]))]
    Status {
        /// First wait until nothing needs attention and no work is in progress
        #[arg(long)]
        wait: Option<bool>,
        /// How long --wait waits [default: 10m]
        #[arg(long, value_name = "DURATION", requires = "wait")]
        timeout: Option<GoDuration>,
    },
    /// Say what is wrong and what to run; exit with 7 when something is
    #[command(args = takes(&["output"]))]
    Doctor {
        /// Also write a tar archive for a bug report, with logs and without secrets
        #[arg(long, value_name = "FILE")]
        report: Option<String>,
    },
    /// Take this node out, and remove what kadm made
    #[command(args = takes(&[CHANGING, "cert-dir cleanup-tmp-dir config cri-socket force ignore-preflight-errors kubeconfig skip-phases"]))]
    Reset {
        /// First write a backup with the cluster's keys, from which `etcd restore` can rebuild it
        #[arg(long, value_name = "FILE")]
        backup: Option<String>,
        /// Reset this control-plane node even if the others then have no quorum
        #[arg(long)]
        break_quorum: Option<bool>,
    },
    /// Move this node, and from a control-plane node the cluster, to a changed configuration
    #[command(args = takes(&[INVENTORY, CHANGING, "apiserver-advertise-address config control-plane-endpoint patches vip yes"]))]
    Apply,
    /// Tell a worker that has lost its cluster where a control-plane node is now
    #[command(args = takes(&[CHANGING]))]
    Repoint {
        /// A control-plane node, or the cluster's controlPlaneEndpoint
        #[arg(value_name = "HOST[:PORT]")]
        endpoint: Endpoint,
    },
    /// Show what each node of an inventory would get, offline
    #[command(args = takes(&[INVENTORY, "control-plane-endpoint discovery-service image-repository kubernetes-version no-self-host output pod-network profile vip"]))]
    Plan,
    /// Move a cluster to another Kubernetes version
    #[command(subcommand)]
    Upgrade(Upgrade),
    /// Replace a key across the cluster; without a key, go on with the rotation that is under way
    #[command(args = takes(&[CHANGING, "yes"]))]
    Rotate {
        /// ca, etcd-ca, front-proxy-ca, service-account-key, encryption-key or all; or status, to see the stage
        #[arg(value_name = "KEY", value_parser = PossibleValuesParser::new(Key::ALL.map(Key::name).into_iter().chain(["all", "status"])))]
        key: Option<String>,
        /// Go back to the old keys
        #[arg(long)]
        abort: Option<bool>,
        /// The old keys have leaked: retire them at once, and let nothing go on trusting them
        #[arg(long)]
        now: Option<bool>,
    },
    /// Back up, restore and tidy the cluster's data
    #[command(subcommand)]
    Etcd(Etcd),
    /// Manage other nodes, from a control-plane node
    #[command(subcommand)]
    Node(Node),
    /// Rebuild a static control plane from the disk, with no API and no agent
    #[command(args = takes(&[CHANGING]))]
    Recover,
    /// Write a control-plane node's files and workloads into a folder, offline
    #[command(args = takes(&[CLUSTER, CHANGING, "no-self-host"]))]
    Render {
        /// The folder to write
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Work with configuration files
    #[command(subcommand)]
    Config(Config),
    /// Work with certificates
    #[command(subcommand, alias = "certificates")]
    Certs(Certs),
    /// Make kubeconfigs
    #[command(subcommand)]
    Kubeconfig(Kubeconfig),
    /// Run the node's service; `init` installs it
    Agent {
        #[command(subcommand)]
        verb: Option<Agent>,
    },
    /// Print the version; -o takes short, json or yaml
    #[command(args = takes(&["output"]))]
    Version,
    /// Print a shell's completion script
    Completion {
        /// bash, zsh or fish
        #[arg(value_parser = PossibleValuesParser::new(["bash", "zsh", "fish"]))]
        shell: String,
    },
    /// Run the discovery service, in its pod
    #[command(hide = true)]
    DiscoveryService { server: String },
    /// Print the manual pages, as a JSON object of file names and roff
    #[command(hide = true)]
    Manual,
    /// Print the command reference as Markdown
    #[command(hide = true)]
    Reference,
}

#[derive(Args, Default)]
pub struct Init {
    #[command(flatten)]
    pub assets: Assets,
    /// Do not print the certificate key
    #[arg(long)]
    pub skip_certificate_key_print: Option<bool>,
    /// Do not print the token
    #[arg(long)]
    pub skip_token_print: Option<bool>,
    /// Upload the keys that control-plane nodes share, encrypted, for two hours
    #[arg(long)]
    pub upload_certs: Option<bool>,
}

#[derive(Args, Default)]
pub struct Assets {
    /// A folder of manifests to create, or one that `kadm render` wrote, to boot from
    #[arg(long, value_name = "DIR")]
    pub assets: Option<PathBuf>,
    /// Pods that must be ready before the command ends; NAME may be the start of a name
    #[arg(long, value_name = "NAMESPACE/NAME")]
    pub required_pods: Vec<RequiredPod>,
}

#[derive(Subcommand)]
pub enum Token {
    /// Create a token, and print it
    #[command(args = takes(&[CHANGING, "certificate-key config description groups kubeconfig node ttl usages"]))]
    Create {
        /// The token to create [default: a random one]
        #[arg(value_name = "TOKEN")]
        value: Option<String>,
        /// For a control-plane node, not for a worker
        #[arg(long)]
        control_plane: Option<bool>,
        /// With --node: take the name from the machine that has it
        #[arg(long)]
        replace: Option<bool>,
        /// Print the whole command that joins a node
        #[arg(long)]
        print_join_command: Option<bool>,
    },
    /// Delete tokens
    #[command(args = takes(&[CHANGING, "kubeconfig"]))]
    Delete {
        /// The tokens to delete
        #[arg(value_name = "ID|TOKEN", required = true)]
        tokens: Vec<String>,
    },
    /// Print a random token, without creating it
    #[command(args = takes(&["dry-run kubeconfig"]))]
    Generate,
    /// List the tokens
    #[command(args = takes(&[PRINTING, "dry-run kubeconfig"]))]
    List,
}

#[derive(Subcommand)]
pub enum Upgrade {
    /// Upgrade every node, from one control-plane node; without a bundle or a version, follow the upgrade that is under way
    #[command(args = takes(&[CHANGING, "bundle ignore-preflight-errors yes"]))]
    Cluster {
        /// The version to download from upstream, in place of --bundle
        version: Option<Version>,
        /// Let the nodes that are at work finish, and upgrade no other
        #[arg(long)]
        abort: Option<bool>,
        /// How long a node's pods may take to leave [default: 10m]
        #[arg(long, value_name = "DURATION")]
        drain_timeout: Option<GoDuration>,
        /// How many workers are upgraded at a time [default: 1]
        #[arg(long, value_name = "COUNT")]
        max_unavailable: Option<std::num::NonZeroUsize>,
    },
    /// Show how far each node has come in `upgrade cluster`
    #[command(args = takes(&["output"]))]
    Status,
    /// Check an upgrade, and show what it would move
    #[command(args = takes(&[PRINTING, "config ignore-preflight-errors kubeconfig"]))]
    Plan(Target),
    /// Show how an upgrade would change the control plane's pods
    #[command(args = takes(&["config kubeconfig"]))]
    Diff {
        /// The version to go to
        version: Option<Version>,
        /// How many unchanged lines to show around a change [default: 3]
        #[arg(long, short, value_name = "COUNT")]
        context_lines: Option<u16>,
    },
    /// Upgrade the cluster, on one control-plane node
    #[command(args = takes(&[UPGRADE, CHANGING, "force yes"]))]
    Apply {
        #[command(flatten)]
        target: Target,
        /// Renew this node's certificates too [default: true]
        #[arg(long)]
        certificate_renewal: Option<bool>,
    },
    /// Bring this node to the cluster's version
    #[command(args = takes(&[UPGRADE, CHANGING]))]
    Node {
        /// Renew this node's certificates too [default: true]
        #[arg(long)]
        certificate_renewal: Option<bool>,
        /// Upgrade this node's etcd member too [default: true]
        #[arg(long)]
        etcd_upgrade: Option<bool>,
    },
}

#[derive(Args)]
pub struct Target {
    /// The version to go to
    pub version: Option<Version>,
    /// Accept an alpha, a beta or a release candidate
    #[arg(long)]
    pub allow_experimental_upgrades: Option<bool>,
    /// Accept a release candidate
    #[arg(long)]
    pub allow_release_candidate_upgrades: Option<bool>,
    /// Upgrade this node's etcd member too [default: true]
    #[arg(long)]
    pub etcd_upgrade: Option<bool>,
    /// Print the ClusterConfiguration that is used
    #[arg(long)]
    pub print_config: Option<bool>,
}

#[derive(Subcommand)]
pub enum Etcd {
    /// Write a verified snapshot of the cluster's data
    #[command(args = takes(&[CHANGING]))]
    Snapshot {
        /// The snapshot's file, or - for a pipe
        file: String,
        /// Add the cluster's keys and configuration, so that the file can rebuild it on a new machine
        #[arg(long)]
        with_keys: Option<bool>,
    },
    /// Send an encrypted backup of the whole cluster to its storage, now
    #[command(args = takes(&[CHANGING]))]
    Backup,
    /// List this node's snapshots and its cluster's backups
    #[command(args = takes(&["output"]))]
    List {
        /// A folder or s3://BUCKET/FOLDER to list instead
        location: Option<String>,
    },
    /// Restore a snapshot or a backup into a scratch etcd, and read it
    #[command(args = takes(&[CHANGING]))]
    Verify {
        /// Its file or its s3:// URL, or - for a pipe [default: the cluster's newest backup]
        file: Option<String>,
        /// The file with the private key of age that a backup is encrypted to
        #[arg(long, value_name = "FILE")]
        identity: Option<String>,
    },
    /// Take the cluster back to a snapshot, with this machine as its only control-plane node
    #[command(args = takes(&[CHANGING, "apiserver-advertise-address cri-socket force ignore-preflight-errors node-name"]))]
    Restore {
        /// The file or the s3:// URL of a snapshot or a backup, or - for a pipe
        file: String,
        /// The file with the private key of age that a backup is encrypted to
        #[arg(long, value_name = "FILE")]
        identity: Option<String>,
        /// The other etcd members that do not answer and are lost for good, by name or address
        #[arg(long, value_name = "NAME")]
        lost: Vec<String>,
    },
    /// Give unused space back, one member at a time, and clear a space alarm
    #[command(args = takes(&[CHANGING]))]
    Defrag,
}

#[derive(Subcommand)]
pub enum Node {
    /// Take a node out of the cluster; one that is alive is drained and reset
    #[command(args = takes(&[CHANGING, "yes"]))]
    Remove {
        /// The node's name
        name: String,
        /// How long a node's pods may take to leave [default: 10m]
        #[arg(long, value_name = "DURATION")]
        drain_timeout: Option<GoDuration>,
    },
}

#[derive(Subcommand)]
pub enum Config {
    /// Print the live configuration, as a file that `apply` takes with no difference
    Export,
    /// List, pull or import the images
    #[command(subcommand)]
    Images(Images),
    /// Write a file again in the newest version
    #[command(args = takes(&["allow-experimental-api kubeconfig"]))]
    Migrate {
        /// Where to write the result [default: standard output]
        #[arg(long, value_name = "FILE")]
        new_config: Option<String>,
        /// The file to migrate
        #[arg(long, value_name = "FILE")]
        old_config: String,
    },
    /// Print a configuration with its defaults
    #[command(subcommand)]
    Print(Defaults),
    /// Print a JSON Schema of the configuration, for editors
    Schema,
    /// Check a file; an unknown field is an error
    #[command(args = takes(&["allow-experimental-api config kubeconfig output"]))]
    Validate,
}

#[derive(Subcommand)]
pub enum Images {
    /// Load an archive of images into this machine's runtime
    #[command(args = takes(&[CHANGING, "cri-socket"]))]
    Import {
        /// An OCI archive, or one from `docker save`
        file: String,
    },
    /// Print the images that a control-plane node needs, one a line
    #[command(args = takes(&[IMAGES, PRINTING]))]
    List,
    /// Pull the images that a control-plane node needs
    #[command(args = takes(&[IMAGES, CHANGING, "cri-socket"]))]
    Pull,
}

#[derive(Subcommand)]
pub enum Defaults {
    /// Print the defaults of `init`
    #[command(name = "init-defaults", args = takes(&["kubeconfig"]))]
    Init {
        /// Also print KubeletConfiguration, KubeProxyConfiguration or KadmConfiguration
        #[arg(long, value_name = "KIND", value_parser = component_kind)]
        component_configs: Vec<kadm_config::Kind>,
    },
    /// Print the defaults of `join`
    #[command(name = "join-defaults", args = takes(&["kubeconfig"]))]
    Join,
    /// Print the defaults of `reset`
    #[command(name = "reset-defaults", args = takes(&["kubeconfig"]))]
    Reset,
    /// Print the defaults of `upgrade`
    #[command(name = "upgrade-defaults", args = takes(&["kubeconfig"]))]
    Upgrade,
}

fn component_kind(name: &str) -> Result<kadm_config::Kind, &'static str> {
    use kadm_config::Kind::{Kadm, Kubelet, Proxy};
    [Kubelet, Proxy, Kadm]
        .into_iter()
        .find(|kind| kind.name() == name.trim())
        .ok_or("it must be KubeletConfiguration, KubeProxyConfiguration or KadmConfiguration")
}

#[derive(Subcommand)]
pub enum Certs {
    /// Renew certificates, and put them in use
    #[command(args = takes(&[CHANGING, "cert-dir config kubeconfig root"]))]
    Renew,
    /// Print a random key for --certificate-key
    CertificateKey,
    /// Show when each certificate ends
    #[command(args = takes(&[PRINTING, "cert-dir config kubeconfig root"]))]
    CheckExpiration,
    /// Write keys and signing requests for an external CA
    #[command(args = takes(&[CHANGING, "cert-dir config kubeconfig-dir root"]))]
    GenerateCsr,
}

#[derive(Subcommand)]
pub enum Kubeconfig {
    /// Print a kubeconfig for one more user
    #[command(args = takes(&["config root token"]))]
    User {
        /// The user's name
        #[arg(long, value_name = "NAME")]
        client_name: String,
        /// The user's groups
        #[arg(long, value_name = "GROUP")]
        org: Vec<String>,
        /// How long the certificate lasts [default: the cluster's certificateValidityPeriod]
        #[arg(long, value_name = "DURATION")]
        validity_period: Option<GoDuration>,
        /// Where the user reaches the API [default: the endpoint, the virtual IP or this node]
        #[arg(long, value_name = "HOST[:PORT]", value_parser = server)]
        server: Option<Endpoint>,
    },
}

/// kubectl's flag of this name takes a URL.
fn server(text: &str) -> Result<Endpoint, kadm_config::Invalid> {
    text.trim().trim_start_matches("https://").trim_end_matches('/').parse()
}

#[derive(Subcommand)]
pub enum Agent {
    /// Keep the agent from starting or stopping standbys, until `resume` or a reboot
    #[command(args = takes(&[CHANGING]))]
    Pause,
    /// End a pause
    #[command(args = takes(&[CHANGING]))]
    Resume,
    /// Do what must come before the kubelet starts; the agent's unit runs this
    #[command(hide = true)]
    Prepare,
    /// Take this node to the stage of a rotation; the agent runs this
    #[command(hide = true)]
    Rotate,
    /// Take this node's turn in an upgrade or a change of the cluster; the agent runs this
    #[command(hide = true)]
    Turn,
    /// Move this control-plane node to the address that its machine has now; the agent runs this
    #[command(hide = true)]
    Address,
}
