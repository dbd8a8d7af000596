//! The logins for private registries, in a Secret that nodes and joiners may read.

use kadm_cluster::{Api, Locator};
use kadm_components::rbac::{grant, group, rule};
use kadm_config::Logins;
use kadm_engine::{Plan, Result};
use serde_json::Value;

use crate::{access::joiners, secret, secret_data};

const NAME: &str = "kadm-registries";
const KEY: &str = ".dockerconfigjson";

pub fn upload(logins: &Logins) -> Plan {
    let read = rule("", &["secrets"], &[NAME], &["get"]);
    let access = grant(Some("kube-system"), "kadm:registries", &[read], &[joiners(), group("system:nodes")]);
    let logins = secret(NAME, "kubernetes.io/dockerconfigjson", [(KEY, logins.file_over(b"").into_bytes())]);
    Plan::objects(access.into_iter().chain([logins]))
}

pub async fn download(api: &Api) -> Result<Logins> {
    match api.get::<Value>(&Locator::system("Secret", NAME).path()).await {
        // Only a cluster that has the Secret grants the right to read it.
        Err(error) if error.code() == Some(403) => Ok(Logins::default()),
        found => {
            Ok(secret_data(&found?.unwrap_or_default()).get(KEY).map(|file| Logins::parse(file)).unwrap_or_default())
        }
    }
}
