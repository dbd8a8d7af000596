//! The logins for private registries, in a Secret that nodes and joiners may read.

use k8s_openapi::api::core::v1::Secret;
use kadm_components::rbac::{grant, group, rule};
use kadm_config::Logins;
use kadm_plan::{Client, Locator, Observed, Plan, Result};

use crate::{
    access::joiners,
    secrets::{entry, secret},
};

const NAME: &str = "kadm-registries";
const KEY: &str = ".dockerconfigjson";

pub fn upload(logins: &Logins) -> Plan {
    let read = rule("", &["secrets"], &[NAME], &["get"]);
    let access = grant(Some("kube-system"), "kadm:registries", &[read], &[joiners(), group("system:nodes")]);
    let logins = secret(NAME, "kubernetes.io/dockerconfigjson", [(KEY, logins.file_over(b"").into_bytes())]);
    Plan::objects(access.into_iter().chain([logins]))
}

pub fn download(seen: &Observed, client: Client) -> Result<Logins> {
    match seen.get_as(client, &Locator::system::<Secret>(NAME)) {
        // Only a cluster that has the Secret grants the right to read it.
        Err(error) if error.is_forbidden() => Ok(Logins::default()),
        found => Ok(Logins::parse(entry(&found?.unwrap_or_default(), KEY))),
    }
}
