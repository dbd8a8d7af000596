//! What `profile: hardened` adds to a configuration. Adding it twice changes nothing, and the user's own settings
//! stand.

use serde_json::{Value, json};

use crate::{
    documents::ClusterConfiguration,
    extra_files::{self, ADMISSION, AUDIT_POLICY, AUTHENTICATION, ENCRYPTION},
};

const AUDIT_LOG: &str = "/var/log/kubernetes/audit/audit.log";

/// The API server refuses an authentication file that limits anonymous requests beside these flags.
fn excludes_authentication_file(flag: &str) -> bool {
    flag == "anonymous-auth" || flag.starts_with("oidc-")
}

fn protections(config: &ClusterConfiguration) -> [(&'static str, String); 6] {
    [
        ("admission-control-config-file", ADMISSION.into()),
        ("audit-policy-file", AUDIT_POLICY.into()),
        ("authentication-config", AUTHENTICATION.into()),
        ("encryption-provider-config", ENCRYPTION.into()),
        ("kubelet-certificate-authority", config.certificates_dir.child("ca.crt")),
        ("profiling", "false".into()),
    ]
}

pub fn add_to(config: &mut ClusterConfiguration) {
    let mut wanted = protections(config).to_vec();
    let flags = &mut config.api_server.extra_args;
    if flags.0.iter().any(|flag| excludes_authentication_file(flag.name.as_str())) {
        wanted.retain(|(name, _)| *name != "authentication-config");
    }
    wanted.iter().for_each(|(name, value)| flags.or_insert(name, value));
    let log = [("path", AUDIT_LOG), ("maxage", "30"), ("maxbackup", "10"), ("maxsize", "100")];
    log.iter().for_each(|(name, value)| flags.or_insert(&format!("audit-log-{name}"), value));
    extra_files::mount_audit_log(config);
    extra_files::mount_folder(config);
    for component in [&mut config.controller_manager, &mut config.scheduler] {
        component.extra_args.or_insert("profiling", "false");
    }
}

pub fn kubelet_defaults() -> Value {
    json!({"serverTLSBootstrap": true, "enableProfilingHandler": false})
}

/// The user's flags that take the place of one of the profile's protections.
pub fn displacing(config: &ClusterConfiguration) -> Vec<&str> {
    let wanted = protections(config);
    let flags = [&config.api_server.extra_args, &config.controller_manager.extra_args, &config.scheduler.extra_args];
    let displacing = flags.into_iter().flat_map(|flags| &flags.0).filter(|flag| {
        (excludes_authentication_file(flag.name.as_str()) && flag.value != "false")
            || wanted.iter().any(|(name, value)| *name == flag.name.as_str() && *value != flag.value)
    });
    displacing.map(|flag| flag.name.as_str()).collect()
}
