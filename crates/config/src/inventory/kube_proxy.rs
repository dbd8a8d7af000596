//! kube-proxy ignores its flags once it has a configuration file, so they become fields of that file.

use serde_json::{Value, json};

use super::{Reader, format::Common};
use crate::patch;

#[derive(Clone, Copy)]
enum Form {
    Text,
    Number,
    Switch,
    List,
    Gates,
}

const FIELDS: [(&str, &str, Form); 30] = [
    ("bind-address", "bindAddress", Form::Text),
    ("cluster-cidr", "clusterCIDR", Form::Text),
    ("config-sync-period", "configSyncPeriod", Form::Text),
    ("conntrack-max-per-core", "conntrack.maxPerCore", Form::Number),
    ("conntrack-min", "conntrack.min", Form::Number),
    ("conntrack-tcp-timeout-close-wait", "conntrack.tcpCloseWaitTimeout", Form::Text),
    ("conntrack-tcp-timeout-established", "conntrack.tcpEstablishedTimeout", Form::Text),
    ("detect-local-mode", "detectLocalMode", Form::Text),
    ("feature-gates", "featureGates", Form::Gates),
    ("healthz-bind-address", "healthzBindAddress", Form::Text),
    ("iptables-localhost-nodeports", "iptables.localhostNodePorts", Form::Switch),
    ("iptables-masquerade-bit", "iptables.masqueradeBit", Form::Number),
    ("iptables-min-sync-period", "iptables.minSyncPeriod", Form::Text),
    ("iptables-sync-period", "iptables.syncPeriod", Form::Text),
    ("ipvs-exclude-cidrs", "ipvs.excludeCIDRs", Form::List),
    ("ipvs-min-sync-period", "ipvs.minSyncPeriod", Form::Text),
    ("ipvs-scheduler", "ipvs.scheduler", Form::Text),
    ("ipvs-strict-arp", "ipvs.strictARP", Form::Switch),
    ("ipvs-sync-period", "ipvs.syncPeriod", Form::Text),
    ("ipvs-tcp-timeout", "ipvs.tcpTimeout", Form::Text),
    ("ipvs-tcpfin-timeout", "ipvs.tcpFinTimeout", Form::Text),
    ("ipvs-udp-timeout", "ipvs.udpTimeout", Form::Text),
    ("kube-api-burst", "clientConnection.burst", Form::Number),
    ("kube-api-qps", "clientConnection.qps", Form::Number),
    ("masquerade-all", "iptables.masqueradeAll", Form::Switch),
    ("metrics-bind-address", "metricsBindAddress", Form::Text),
    ("nodeport-addresses", "nodePortAddresses", Form::List),
    ("profiling", "enableProfiling", Form::Switch),
    ("proxy-mode", "mode", Form::Text),
    ("v", "logging.verbosity", Form::Number),
];

fn value(form: Form, text: &str) -> Result<Value, &'static str> {
    let switch = |text: &str| text.trim().to_lowercase().parse::<bool>().ok();
    match form {
        Form::Text => Ok(text.into()),
        Form::Number => text.parse::<i32>().map(Value::from).map_err(|_| "a whole number"),
        Form::Switch => switch(text).map(Value::from).ok_or("true or false"),
        Form::List => Ok(text.split(',').map(str::trim).collect()),
        Form::Gates => {
            let gate = |item: &str| {
                item.split_once('=').and_then(|(name, is_on)| Some((name.trim().to_owned(), switch(is_on)?)))
            };
            text.split(',').map(gate).collect::<Option<Value>>().ok_or("a list of NAME=true or NAME=false")
        }
    }
}

impl Reader {
    pub(super) fn kube_proxy(&mut self, service: Common<'_>) {
        let mut config = json!({});
        for flag in self.flags(service).0 {
            let path = format!("{}.extra_args.{}", service.path, flag.name);
            let Some((_, field, form)) = FIELDS.iter().find(|(name, ..)| *name == flag.name.as_str()) else {
                let hint = crate::problem::suggestion(flag.name.as_str(), FIELDS.map(|(name, ..)| name));
                self.error(
                    &path,
                    format!(
                        "kube-proxy reads a configuration file, and kadm knows no field of it for this flag.{hint}"
                    ),
                );
                continue;
            };
            match value(*form, &flag.value) {
                Ok(value) if *field == "mode" && value == "userspace" => {
                    self.warn(&path, "Kubernetes has removed this mode, so it is left out; use iptables or nftables");
                }
                Ok(value) => *field.split('.').fold(&mut config, |section, key| &mut section[key]) = value,
                Err(wanted) => self.error(&path, format!("{:?} must be {wanted}", flag.value)),
            }
        }
        self.shared.proxy = config.as_object().cloned().unwrap_or_default();

        let image = self.image(&format!("{}.image", service.path), service.image);
        if let Some(pod) = Self::pod_patch("kube-proxy", image, &self.binds(service), &self.environment(service)) {
            self.patch(patch::KUBE_PROXY, service.path, json!({"spec": {"template": pod}}));
        }
    }
}
