//! Every flag, once. A command names the flags that it takes.

use clap::{Arg, ArgAction, builder::BoolishValueParser};
use kadm_config::Kind;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// On when given. As in Go, `--flag=false` works too.
    Switch,
    One(&'static str),
    /// Repeated, or with commas between.
    List(&'static str),
    /// A list of `KEY=VALUE`.
    Pairs(&'static str),
}

pub struct Flag {
    pub name: &'static str,
    pub form: Form,
    pub help: &'static str,
    /// The fields that it sets. Each command uses those of the kinds that it reads.
    pub sets: &'static [(Kind, &'static str)],
}

macro_rules! flags {
    ($($name:literal $form:ident $(($value:literal))? $help:literal $(, $kind:ident $path:literal)*;)+) => {
        &[$(Flag { name: $name, form: Form::$form $(($value))?, help: $help, sets: &[$((Kind::$kind, $path)),*] }),+]
    };
}

pub static FLAGS: &[Flag] = flags! {
    "allow-experimental-api" Switch "Accept experimental API versions; no supported release has one that can be used";
    "allow-experimental-upgrades" Switch "Accept an alpha, a beta or a release candidate";
    "allow-missing-template-keys" Switch "Let a template or a JSONPath name a field that is missing [default: true]";
    "allow-release-candidate-upgrades" Switch "Accept a release candidate";
    "apiserver-advertise-address" One("ADDRESS") "The address that the API server advertises [default: the default route's]",
        Init "localAPIEndpoint.advertiseAddress", Join "controlPlane.localAPIEndpoint.advertiseAddress";
    "apiserver-bind-port" One("PORT") "The API server's port [default: 6443]",
        Init "localAPIEndpoint.bindPort", Join "controlPlane.localAPIEndpoint.bindPort";
    "apiserver-cert-extra-sans" List("NAME") "More names and addresses for the API server's certificate", Cluster "apiServer.certSANs";
    "assets" One("DIR") "A folder of manifests to create, or one that `kadm render` wrote, to boot from";
    "backup" One("FILE") "First write a backup with the cluster's keys, from which `etcd restore` can rebuild it";
    "break-quorum" Switch "Reset this master even if the others then have no quorum";
    "cert-dir" One("DIR") "The folder of the PKI [default: /etc/kubernetes/pki]", Cluster "certificatesDir", Reset "certificatesDir";
    "certificate-key" One("KEY") "The key that protects the keys that masters share", Init "certificateKey", Join "controlPlane.certificateKey";
    "certificate-renewal" Switch "Renew this master's certificates too [default: true]";
    "cleanup-tmp-dir" Switch "Empty /etc/kubernetes/tmp too", Reset "cleanupTmpDir";
    "client-name" One("NAME") "The user's name";
    "component-configs" List("KIND") "Also print KubeletConfiguration or KubeProxyConfiguration";
    "config" One("FILE") "A kubeadm configuration file, v1beta4 or v1beta3; flags override it";
    "context-lines" One("COUNT") "How many unchanged lines to show around a change [default: 3]";
    "control-plane" Switch "For a master, not for a worker";
    "control-plane-endpoint" One("HOST[:PORT]") "A stable name or address for the API", Cluster "controlPlaneEndpoint";
    "cri-socket" One("SOCKET") "The container runtime's socket [default: the one that exists]",
        Init "nodeRegistration.criSocket", Join "nodeRegistration.criSocket", Reset "criSocket";
    "description" One("TEXT") "What the token is for", Init "bootstrapTokens.0.description";
    "discovery-file" One("PATH|URL") "A kubeconfig that names the cluster and its CA", Join "discovery.file.kubeConfigPath";
    "discovery-service" Switch "Run the discovery service, so that joining needs no anonymous request", Kadm "discoveryService";
    "discovery-token" One("TOKEN") "The token that proves the cluster's identity", Join "discovery.bootstrapToken.token";
    "discovery-token-ca-cert-hash" List("sha256:HEX") "The pin of the cluster's CA", Join "discovery.bootstrapToken.caCertHashes";
    "discovery-token-unsafe-skip-ca-verification" Switch "Join without a pin; anyone who knows the token can then pose as the cluster",
        Join "discovery.bootstrapToken.unsafeSkipCAVerification";
    "dry-run" Switch "Show what would change, and change nothing";
    "etcd-upgrade" Switch "Upgrade this master's etcd member too [default: true]";
    "feature-gates" Pairs("GATE=BOOL") "kubeadm's own feature gates", Cluster "featureGates";
    "force" Switch "Do not ask first", Reset "force";
    "groups" List("GROUP") "The groups that the token's holder is in [default: system:bootstrappers:kubeadm:default-node-token]",
        Init "bootstrapTokens.0.groups";
    "ignore-preflight-errors" List("CHECK") "Checks whose failures are only warnings, or `all`";
    "image-repository" One("REGISTRY") "Where the images come from [default: registry.k8s.io]", Cluster "imageRepository";
    "inventory" One("FILE") "An RKE cluster.yml that describes the cluster and each of its machines";
    "kubeconfig" One("FILE") "The kubeconfig to reach the cluster with [default: /etc/kubernetes/admin.conf]";
    "kubeconfig-dir" One("DIR") "Where the kubeconfigs go [default: /etc/kubernetes]";
    "kubernetes-version" One("VERSION") "The control plane's version [default: the installed kubelet's]", Cluster "kubernetesVersion";
    "lost" List("NAME") "The other etcd members that do not answer and are lost for good, by name or address";
    "new-config" One("FILE") "Where to write the result [default: standard output]";
    "no-self-host" Switch "End with static pods";
    "node" One("NAME") "The inventory's node, by its name or address [default: the one with this machine's address]";
    "node-name" One("NAME") "The node's name [default: the host name]", Init "nodeRegistration.name", Join "nodeRegistration.name";
    "old-config" One("FILE") "The file to migrate";
    "org" List("GROUP") "The user's groups";
    "out" One("DIR") "The folder to write";
    "output" One("FORMAT") "text or json; commands that print an object also take yaml, kyaml, jsonpath=… and go-template=…";
    "patches" One("DIR") "A folder of patches, named target[suffix][+strategic|+merge|+json].yaml", Init "patches.directory", Join "patches.directory";
    "pod-network" One("builtin") "Have the agents connect the pods of nodes that share one network", Kadm "podNetwork";
    "pod-network-cidr" One("RANGE") "The pods' range, from which each node gets its own", Cluster "networking.podSubnet";
    "print-config" Switch "Print the ClusterConfiguration that is used";
    "print-join-command" Switch "Print the whole command that joins a node";
    "print-manifest" Switch "Print the objects instead of creating them";
    "profile" One("hardened") "Add a set of protections", Kadm "profile";
    "required-pods" List("NAMESPACE/NAME") "Pods that must be ready before the command ends; NAME may be the start of a name";
    "root" One("DIR") "Write below this folder as if it were /";
    "rootfs" One("DIR") "Change root into this folder first";
    "service-cidr" One("RANGE") "The Services' range [default: 10.96.0.0/12]", Cluster "networking.serviceSubnet";
    "service-dns-domain" One("DOMAIN") "The Services' domain [default: cluster.local]", Cluster "networking.dnsDomain";
    "show-managed-fields" Switch "Keep managedFields in the output; these objects have none";
    "skip-certificate-key-print" Switch "Do not print the certificate key";
    "skip-phases" List("PHASE") "Phases to leave out, such as addon/kube-proxy", Init "skipPhases", Join "skipPhases", Reset "skipPhases";
    "skip-token-print" Switch "Do not print the token";
    "timings" Switch "Show where the time went, on standard error";
    "tls-bootstrap-token" One("TOKEN") "The token that gets the node its certificate", Join "discovery.tlsBootstrapToken";
    "token" One("TOKEN") "A token, ID.SECRET; `join` also takes a join string", Init "bootstrapTokens.0.token";
    "token-ttl" One("DURATION") "How long the token lasts; 0 is for ever [default: 24h]", Init "bootstrapTokens.0.ttl";
    "ttl" One("DURATION") "How long the token lasts; 0 is for ever [default: 24h]", Init "bootstrapTokens.0.ttl";
    "undo" Switch "Go back to static pods";
    "upload-certs" Switch "Upload the keys that masters share, encrypted, for two hours";
    "usages" List("USAGE") "What the token may do [default: signing,authentication]", Init "bootstrapTokens.0.usages";
    "v" One("LEVEL") "Log to standard error: 1 to 5 for kadm's requests and commands, 6 and up for its libraries too";
    "validity-period" One("DURATION") "How long the certificate lasts [default: the cluster's certificateValidityPeriod]";
    "vmodule" List("PATTERN=LEVEL") "Levels for single modules, such as kadm_cluster=4";
    "with-keys" Switch "Add the cluster's keys and configuration, so that the file can rebuild it on a new machine";
    "yes" Switch "Do not ask first";
};

/// The flags that every command takes.
pub const COMMON: &str = "v vmodule rootfs timings";

pub fn find(name: &str) -> Option<&'static Flag> {
    FLAGS.iter().find(|flag| flag.name == name)
}

pub fn short(name: &str) -> Option<char> {
    [("context-lines", 'c'), ("force", 'f'), ("output", 'o'), ("v", 'v'), ("yes", 'y')]
        .into_iter()
        .find_map(|(long, short)| (long == name).then_some(short))
}

impl Flag {
    pub fn arg(&self) -> Arg {
        let arg = Arg::new(self.name).long(self.name).short(short(self.name)).help(self.help);
        match self.form {
            Form::Switch => {
                let arg = arg.num_args(0..=1).require_equals(true).default_missing_value("true").value_name("BOOL");
                arg.value_parser(BoolishValueParser::new()).hide_possible_values(true)
            }
            Form::One(value) => arg.value_name(value),
            Form::List(value) | Form::Pairs(value) => {
                arg.value_name(value).action(ArgAction::Append).value_delimiter(',')
            }
        }
    }
}
