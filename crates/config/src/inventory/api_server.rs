//! The keys that become flags and files of the API server.

use serde_json::{Value, json};

use super::{
    Machine, Reader, Role,
    format::{ApiServer, AuditLog, Authentication, AuthorizationMode, File, PodSecurity},
};
use crate::{
    AbsolutePath, Component, San, SecretText,
    documents::Arguments,
    extra_files::{self, ADMISSION, AUDIT_POLICY, ENCRYPTION},
    layout, yaml,
};

const SECTION: &str = "services.kube-api";
const PLUGINS: &str = "enable-admission-plugins";

const REMOVED_PLUGINS: [(&str, &str); 7] = [
    ("DenyEscalatingExec", "use Pod Security admission"),
    ("DenyExecOnPrivileged", "use Pod Security admission"),
    ("Initializers", "use an admission webhook"),
    ("PersistentVolumeLabel", "CSI drivers give volumes their topology"),
    ("PodPreset", "use an admission webhook"),
    (
        "PodSecurityPolicy",
        "use Pod Security admission: `pod_security_configuration: restricted`, or --profile hardened",
    ),
    ("SecurityContextDeny", "use Pod Security admission"),
];

/// Gives a file's inner document the header that RKE lets people leave out.
fn document(api_version: &str, kind: &str, given: &Value) -> Value {
    let mut document = json!({"apiVersion": api_version, "kind": kind});
    json_patch::merge(&mut document, given);
    document
}

impl Reader {
    /// Sets a flag that a key calls for. The user's own flag of that name stands.
    pub(super) fn api_flag(&mut self, name: &str, value: &str) {
        self.shared.cluster.api_server.extra_args.or_insert(name, value);
    }

    /// Sets a flag that names one of kadm's files, and gives that its content unless it has a default.
    fn api_file(&mut self, flag: &str, path: &str, content: Option<String>) {
        self.api_flag(flag, path);
        self.shared.control_plane_files.extend(content.map(|content| (path.into(), SecretText(content))));
        extra_files::mount_folder(&mut self.shared.cluster);
    }

    pub(super) fn api_server(&mut self, file: &File, machines: &[Machine]) {
        let given = &file.services.api_server;
        let own = self.component(Component::ApiServer, given.common(SECTION));
        let server = &mut self.shared.cluster.api_server;
        (server.extra_args, server.extra_volumes, server.extra_envs) =
            (own.extra_args, own.extra_volumes, own.extra_envs);
        let endpoints = machines.iter().filter(|machine| machine.has(Role::ControlPlane));
        let addresses = endpoints.flat_map(|it| [&it.address, &it.internal_address]).cloned().map(San::Host);
        let sans: std::collections::BTreeSet<_> = addresses.chain(file.authentication.sans.iter().cloned()).collect();
        server.cert_sans = sans.into_iter().collect();

        if let Some(range) = &given.node_ports {
            let ports =
                range.split_once('-').and_then(|(low, high)| low.parse::<u16>().ok().zip(high.parse::<u16>().ok()));
            if ports.is_none_or(|(low, high)| low > high) {
                self.error(
                    &format!("{SECTION}.service_node_port_range"),
                    format!("{range:?} must be like 30000-32767"),
                );
            }
            self.api_flag("service-node-port-range", range);
        }
        if given.encryption.enabled {
            let custom = given.encryption.custom_config.as_ref();
            let custom =
                custom.map(|it| yaml::write(&document("apiserver.config.k8s.io/v1", "EncryptionConfiguration", it)));
            self.api_file("encryption-provider-config", ENCRYPTION, custom);
        }
        if file.services.kubelet.generate_serving_certificate {
            self.api_flag("kubelet-certificate-authority", &self.shared.cluster.certificates_dir.child("ca.crt"));
        }
        if file.authorization.mode == Some(AuthorizationMode::Open) {
            self.warn(
                "authorization.mode",
                "with `none`, whoever is authenticated may do anything, every pod included",
            );
            self.api_flag("authorization-mode", "AlwaysAllow");
        }
        self.audit_log(&given.audit_log);
        extra_files::mount_audit_log(&mut self.shared.cluster);
        self.authentication(&file.authentication);
        self.admission(given);
    }

    fn audit_log(&mut self, AuditLog { enabled, configuration: given }: &AuditLog) {
        if !enabled {
            return;
        }
        let policy = given.policy.as_ref().map(|it| yaml::write(&document("audit.k8s.io/v1", "Policy", it)));
        self.api_file("audit-policy-file", AUDIT_POLICY, policy);
        for (name, value, default) in
            [("maxage", given.max_age, 30), ("maxbackup", given.max_backup, 10), ("maxsize", given.max_size, 100)]
        {
            self.api_flag(&format!("audit-log-{name}"), &if value == 0 { default } else { value }.to_string());
        }
        self.api_flag("audit-log-format", given.format.as_deref().unwrap_or("json"));
        let (log, key) = (
            given.path.as_deref().unwrap_or("/var/log/kube-audit/audit-log.json"),
            format!("{SECTION}.audit_log.configuration.path"),
        );
        self.api_flag("audit-log-path", log);
        if log != "-" && self.parse::<AbsolutePath>(&key, log).is_some_and(|log| log.as_str().rfind('/') == Some(0)) {
            self.error(&key, "the log needs a folder other than /");
        }
    }

    fn authentication(&mut self, Authentication { strategy, webhook, .. }: &Authentication) {
        let strategies: Vec<_> =
            strategy.iter().flat_map(|text| text.split('|')).map(|it| it.trim().to_lowercase()).collect();
        if let Some(unknown) = strategies.iter().find(|it| !["x509", "webhook"].contains(&it.as_str())) {
            self.error("authentication.strategy", format!("{unknown:?} must be x509 or webhook"));
        }
        match (strategies.iter().any(|it| it == "webhook"), &webhook.config_file) {
            (true, Some(kubeconfig)) => {
                let path = format!("{}/authentication-webhook.yaml", layout::EXTRA_FILES_DIR);
                self.api_file("authentication-token-webhook-config-file", &path, Some(kubeconfig.0.clone()));
                let cache = webhook.cache_timeout.map_or("5s".into(), |it| it.to_string());
                self.api_flag("authentication-token-webhook-cache-ttl", &cache);
            }
            (true, None) => self.error(
                "authentication.strategy",
                "a webhook needs its kubeconfig in authentication.webhook.config_file",
            ),
            (false, Some(_)) => self.warn("authentication.webhook", "this is used only with `strategy: x509|webhook`"),
            (false, None) => {}
        }
    }

    fn admission(&mut self, given: &ApiServer) {
        let mut configured =
            given.admission.as_ref().and_then(|it| it["plugins"].as_array().cloned()).unwrap_or_default();
        let mut add = |plugin: Value| {
            configured.retain(|other| other["name"] != plugin["name"]);
            configured.push(plugin);
        };
        if given.event_rate_limit.enabled {
            let usual = json!({"limits": [{"type": "Server", "qps": 5000, "burst": 20000}]});
            let limits = given.event_rate_limit.configuration.as_ref().unwrap_or(&usual);
            add(
                json!({"name": "EventRateLimit", "configuration": document("eventratelimit.admission.k8s.io/v1alpha1", "Configuration", limits)}),
            );
        }
        match given.pod_security {
            Some(PodSecurity::Restricted) => add(extra_files::restricted_pods()),
            Some(PodSecurity::Privileged) => add(extra_files::pod_security("privileged")),
            None => {}
        }
        if !configured.is_empty() {
            self.api_file(
                "admission-control-config-file",
                ADMISSION,
                Some(yaml::write(&extra_files::admission(configured))),
            );
        }

        let list = |flags: &Arguments, name: &str| -> Vec<String> {
            let values =
                flags.0.iter().filter(|flag| flag.name.as_str() == name).flat_map(|flag| flag.value.split(','));
            values.map(|plugin| plugin.trim().to_owned()).filter(|plugin| !plugin.is_empty()).collect()
        };
        let flags = &mut self.shared.cluster.api_server.extra_args;
        let (own, disabled) = (list(flags, PLUGINS), list(flags, "disable-admission-plugins"));
        flags.0.retain(|flag| flag.name.as_str() != PLUGINS);
        let by_key = [
            ("NodeRestriction", true, ""),
            ("AlwaysPullImages", given.always_pull_images, ""),
            ("EventRateLimit", given.event_rate_limit.enabled, ""),
            ("PodSecurityPolicy", given.pod_security_policy, "pod_security_policy"),
        ];
        let by_key = by_key.into_iter().filter(|(_, is_on, _)| *is_on).map(|(plugin, _, key)| (plugin, key));
        let mut plugins = Vec::new();
        for (plugin, key) in
            by_key.chain(own.iter().map(|plugin| (plugin.as_str(), "extra_args.enable-admission-plugins")))
        {
            match REMOVED_PLUGINS.iter().find(|(removed, _)| *removed == plugin) {
                Some((_, advice)) if advice.contains("Pod Security") => self.error(
                    &format!("{SECTION}.{key}"),
                    format!("Kubernetes has removed {plugin}, so it would protect nothing; take it out, and {advice}"),
                ),
                Some((_, advice)) => self.warn(
                    &format!("{SECTION}.{key}"),
                    format!("Kubernetes has removed {plugin}, so it is left out; {advice}"),
                ),
                None if plugins.contains(&plugin) || disabled.iter().any(|other| other == plugin) => {}
                None => plugins.push(plugin),
            }
        }
        self.api_flag(PLUGINS, &plugins.join(","));
    }
}
