use std::{collections::BTreeMap, net::Ipv4Addr};

use ipnet::Ipv4Net;
use serde_json::Value;

use super::Arguments;
use crate::{
    AbsolutePath, DnsName, Endpoint, GoDuration, ImageRepository, ImageTag, San, Subnets, VersionRequest, layout,
};

pub const DEFAULT_REGISTRY: &str = "registry.k8s.io";
const DEFAULT_SERVICES: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 12);

sections! {
    /// What all of a cluster's nodes share.
    ClusterConfiguration {
        "etcd" etcd: Etcd,
        "networking" networking: Networking,
        /// The control plane's version. The default is the installed kubelet's.
        "kubernetesVersion" kubernetes_version: Option<VersionRequest>,
        /// A stable name or address for the API, such as a load balancer's.
        "controlPlaneEndpoint" control_plane_endpoint: Option<Endpoint>,
        "apiServer" api_server: ApiServer,
        "controllerManager" controller_manager: ControlPlaneComponent,
        "scheduler" scheduler: ControlPlaneComponent,
        "dns" dns: Dns,
        "proxy" [V1beta4] proxy: Proxy,
        "certificatesDir" certificates_dir: AbsolutePath = AbsolutePath(layout::PKI_DIR.into()),
        "imageRepository" image_repository: ImageRepository = ImageRepository(DEFAULT_REGISTRY.into()),
        /// kubeadm's own feature gates, not those of the components.
        "featureGates" feature_gates: BTreeMap<String, bool>,
        "clusterName" cluster_name: String = "kubernetes".into(),
        /// The type of every key that kadm makes.
        "encryptionAlgorithm" [V1beta4] encryption_algorithm: KeyAlgorithm = KeyAlgorithm::Rsa2048,
        "certificateValidityPeriod" [V1beta4] certificate_validity: GoDuration = GoDuration::hours(365 * 24),
        "caCertificateValidityPeriod" [V1beta4] ca_certificate_validity: GoDuration = GoDuration::hours(3650 * 24),
    }

    /// Either `local` or `external`.
    Etcd {
        "local" local: Option<LocalEtcd>,
        "external" external: Option<ExternalEtcd>,
    }

    LocalEtcd {
        "imageRepository" image_repository: Option<ImageRepository>,
        "imageTag" image_tag: Option<ImageTag>,
        "dataDir" data_dir: AbsolutePath = AbsolutePath("/var/lib/etcd".into()),
        "extraArgs" extra_args: Arguments,
        "extraEnvs" [V1beta4] extra_envs: Vec<EnvVar>,
        "serverCertSANs" server_cert_sans: Vec<San>,
        "peerCertSANs" peer_cert_sans: Vec<San>,
    }

    ExternalEtcd {
        /// The members' client URLs.
        "endpoints" endpoints: Vec<String>,
        /// The URLs for health checks, where etcd serves HTTP apart from gRPC. The default is `endpoints`.
        "httpEndpoints" [V1beta4] http_endpoints: Vec<String>,
        "caFile" ca_file: Option<AbsolutePath>,
        "certFile" cert_file: Option<AbsolutePath>,
        "keyFile" key_file: Option<AbsolutePath>,
    }

    Networking {
        /// The Services' range, or one of each family with a comma between.
        "serviceSubnet" service_subnet: Subnets = Subnets { primary: DEFAULT_SERVICES.into(), secondary: None },
        /// The pods' range, or one of each family with a comma between.
        "podSubnet" pod_subnet: Option<Subnets>,
        "dnsDomain" dns_domain: DnsName = DnsName("cluster.local".into()),
    }

    ApiServer {
        "extraArgs" extra_args: Arguments,
        "extraVolumes" extra_volumes: Vec<HostPathMount>,
        "extraEnvs" [V1beta4] extra_envs: Vec<EnvVar>,
        /// More names and addresses for the serving certificate.
        "certSANs" cert_sans: Vec<San>,
        "timeoutForControlPlane" [V1beta3] timeout_for_control_plane: Option<GoDuration>,
    }

    ControlPlaneComponent {
        "extraArgs" extra_args: Arguments,
        "extraVolumes" extra_volumes: Vec<HostPathMount>,
        "extraEnvs" [V1beta4] extra_envs: Vec<EnvVar>,
    }

    Dns {
        "imageRepository" image_repository: Option<ImageRepository>,
        "imageTag" image_tag: Option<ImageTag>,
        "disabled" [V1beta4] disabled: Option<bool>,
    }

    Proxy {
        "disabled" disabled: Option<bool>,
    }
}

records! {
    HostPathMount {
        "name" name: DnsName, "hostPath" host_path: AbsolutePath, "mountPath" mount_path: AbsolutePath;
        "readOnly" read_only: Option<bool>,
        "pathType" path_type: Option<HostPathType>,
    }

    EnvVar {
        "name" name: String;
        "value" value: Option<String>,
        "valueFrom" value_from: Option<Value>,
    }
}

words! {
    KeyAlgorithm {
        Rsa2048 = "RSA-2048", Rsa3072 = "RSA-3072", Rsa4096 = "RSA-4096", EcdsaP256 = "ECDSA-P256", EcdsaP384 = "ECDSA-P384",
    }

    HostPathType {
        DirectoryOrCreate = "DirectoryOrCreate", Directory = "Directory", FileOrCreate = "FileOrCreate", File = "File",
        Socket = "Socket", CharDevice = "CharDevice", BlockDevice = "BlockDevice",
    }
}
