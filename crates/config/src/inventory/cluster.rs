//! The keys that concern the whole cluster, and the services that need little translation.

use serde_json::json;

use super::{
    Machine, Reader,
    format::{DnsProvider, File, Kubelet, PrivateRegistry},
    service,
};
use crate::{
    AbsolutePath, Component, Host, ImageRepository, Problem, Version, VersionRequest,
    documents::{PodNetwork, Registry},
    layout, patch,
    release::Release,
};

impl Reader {
    /// Takes the file's version, or gives the reason why it cannot be used.
    pub(super) fn version(&mut self, text: Option<&str>) -> Option<Problem> {
        let (text, path) = (text?, "kubernetes_version");
        let (oldest, newest) = (Release::oldest().minor, Release::newest().minor);
        match text.split("-rancher").next().and_then(|bare| bare.parse::<Version>().ok()) {
            Some(version) if (oldest..=newest).contains(&version.minor) => {
                self.shared.cluster.kubernetes_version = Some(VersionRequest::Exact(version));
                None
            }
            _ => Some(self.problem(
                path,
                format!(
                    "{text:?} is not a release from 1.{oldest} to 1.{newest}; choose one with --kubernetes-version"
                ),
            )),
        }
    }

    pub(super) fn cluster(&mut self, file: &File, machines: &[Machine]) {
        let services = &file.services;
        if let Some(name) = &file.cluster_name {
            self.shared.cluster.cluster_name.clone_from(name);
        }
        if let Some(prefix) = &file.prefix_path {
            self.shared.cluster.certificates_dir = AbsolutePath(prefix.child(&layout::PKI_DIR[1..]));
        }
        self.networking(file);
        let is_ipv4 = self.shared.cluster.networking.service_subnet.primary.addr().is_ipv4();
        for (index, machine) in machines.iter().enumerate() {
            if matches!(machine.internal_address, Host::Address(address) if address.is_ipv4() != is_ipv4) {
                let message =
                    format!("{} must be of the same family as the first Service range", machine.internal_address);
                self.error(&format!("nodes[{index}]"), message);
            }
        }
        self.registries(&file.private_registries);
        self.api_server(file, machines);
        self.etcd(file, machines);
        self.shared.cluster.controller_manager = self
            .component(Component::ControllerManager, services.controller_manager.common("services.kube-controller"));
        self.shared.cluster.scheduler =
            self.component(Component::Scheduler, services.scheduler.common("services.scheduler"));
        self.kubelet(&services.kubelet);
        self.kube_proxy(services.kube_proxy.common("services.kubeproxy"));
        self.cloud(&file.cloud_provider);
        self.dns(file);
        self.check_ranges(machines);
        if file.system_images.keys().any(|key| !["etcd", "coredns"].contains(&key.as_str())) {
            self.ignored.insert("system_images".into());
        }
    }

    fn networking(&mut self, file: &File) {
        let (services, networking) = (&file.services, &mut self.shared.cluster.networking);
        let ranges = [services.api_server.service_range, services.controller_manager.service_range];
        if let Some(range) = ranges[0].or(ranges[1]).or("10.43.0.0/16".parse().ok()) {
            networking.service_subnet = range;
        }
        networking.pod_subnet = services.controller_manager.pod_range.or("10.42.0.0/16".parse().ok());
        if let Some(domain) = &services.kubelet.cluster_domain {
            networking.dns_domain = domain.clone();
        }
        self.shared.kadm.dns_address = services.kubelet.cluster_dns_server;
        if let [Some(first), Some(second)] = ranges
            && first != second
        {
            self.error(
                "services.kube-controller.service_cluster_ip_range",
                format!("{second} must be kube-api's range, {first}"),
            );
        }
        match file.network.plugin.as_deref() {
            Some("builtin") => self.shared.kadm.pod_network = Some(PodNetwork::Builtin),
            Some("none") | None => {}
            Some(plugin) => self.warn(
                "network.plugin",
                format!(
                    "kadm does not install {plugin}, so the cluster will have no pod network and its nodes will stay NotReady; \
                     list its manifest in addons_include and write `plugin: none`, or write `plugin: builtin`"
                ),
            ),
        }
    }

    fn registries(&mut self, registries: &[PrivateRegistry]) {
        let mut has_default = false;
        for (index, registry) in registries.iter().enumerate() {
            let path = format!("private_registries[{index}]");
            let url = registry.url.as_deref().unwrap_or("docker.io");
            let url = crate::logins::canonical(url.strip_prefix("https://").unwrap_or(url));
            if url.contains('@') {
                self.error(&path, "`url` holds a login; give that as `user` and `password`");
                continue;
            }
            let Some(url) = self.parse::<ImageRepository>(&format!("{path}.url"), url) else { continue };
            if registry.is_default {
                if std::mem::replace(&mut has_default, true) {
                    self.error(&path, "only one registry can be the default");
                }
                self.shared.cluster.image_repository = url.clone();
            }
            match (registry.user.clone(), registry.password.clone()) {
                (Some(user), Some(password)) => self.shared.kadm.registries.push(Registry { url, user, password }),
                (None, None) => {}
                _ => self.error(&path, "give both `user` and `password`, or neither"),
            }
        }
    }

    fn kubelet(&mut self, kubelet: &Kubelet) {
        let common = kubelet.common("services.kubelet");
        self.shared.kubelet_flags = self.flags(common);

        if let Some(Err(error)) = self.shared.kubelet_flags.get("node-labels").map(crate::check_labels) {
            self.error("services.kubelet.extra_args.node-labels", error.0);
        }
        let variables = self.environment(common).into_iter();
        self.shared.kubelet_environment = variables.map(|it| (it.name, it.value.unwrap_or_default())).collect();
        self.shared.kubelet.insert("failSwapOn".into(), kubelet.fail_swap_on.into());
        if kubelet.generate_serving_certificate {
            self.shared.kubelet.insert("serverTLSBootstrap".into(), true.into());
        }
    }

    fn dns(&mut self, file: &File) {
        match file.dns.provider {
            Some(DnsProvider::Nobody) => self.shared.cluster.dns.disabled = Some(true),
            Some(DnsProvider::KubeDns) => self.warn("dns.provider", "kube-dns was removed; CoreDNS takes its place"),
            Some(DnsProvider::CoreDns) | None => {}
        }
        if let Some(image) = self.image("system_images.coredns", file.system_images.get("coredns").map(String::as_str))
        {
            self.shared.cluster.dns.image_tag = service::tag(&image);
            let pod = json!({"spec": {"containers": [{"name": "coredns", "image": image}]}});
            self.patch(patch::COREDNS, "system_images.coredns", json!({"spec": {"template": pod}}));
        }
    }

    pub(super) fn addon_files(&mut self, listed: &[String]) -> Vec<String> {
        for (index, _) in listed.iter().enumerate().filter(|(_, item)| item.contains("://")) {
            self.warn(&format!("addons_include[{index}]"), "kadm fetches no URL; download the file, and list its path");
        }
        listed.iter().filter(|item| !item.contains("://")).cloned().collect()
    }
}
