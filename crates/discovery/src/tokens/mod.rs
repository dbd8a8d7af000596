//! Creating and deleting bootstrap tokens.

pub mod issued;

use k8s_openapi::api::core::v1::Secret;
use kadm_components::certificates::Ca;
use kadm_config::{Token, TokenId, documents::BootstrapToken};
use kadm_plan::{Error, Observed, Plan, Result, Step, plan};
use kadm_state::{
    NodeSpec,
    keystore::StoredCa,
    record::{Record, Role},
};
use serde_json::{Value, json};

use self::issued::{Issued, locator};
use crate::{access, cluster_info};

/// A token's Secret, and objects that belong to it, so that the cluster deletes them with it.
pub fn with_belongings(token: &Issued, belongings: Vec<Value>) -> Plan {
    let owner = locator(token.token.id());
    let owned = Step::later(move |seen| {
        let (name, uid) = (&owner.name, seen.get::<Secret>(&owner)?.and_then(|it| it.metadata.uid));
        let owners = uid.map(|uid| json!([{"apiVersion": "v1", "kind": "Secret", "name": name, "uid": uid, "controller": true, "blockOwnerDeletion": true}]));
        Ok(Plan::objects(belongings.iter().cloned().map(|mut object| {
            object["metadata"]["ownerReferences"] = json!(owners);
            object
        })))
    });
    Plan::objects([token.secret()]).then(owned)
}

/// Makes a new token usable at once, without waiting for the controller manager to sign with it.
pub fn create(seen: &Observed, token: &Issued, belongings: Vec<Value>) -> Result<Plan> {
    if seen.get::<Secret>(&locator(token.token.id()))?.is_some() {
        return Err(Error::input(format!("a token with the id {} exists", token.token.id()))
            .remedy("delete it first, or give another"));
    }
    Ok(with_belongings(token, belongings).then(cluster_info::follow_tokens()))
}

pub fn delete(ids: &[TokenId]) -> Plan {
    ids.iter().map(|id| Step::NoObject(locator(id))).collect::<Plan>().then(cluster_info::follow_tokens())
}

/// A new cluster's tokens, their rights and `cluster-info`.
pub fn first(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let Some(record) = spec.record.control_plane().filter(|_| spec.is_new()) else { return Ok(Plan::default()) };
    let (control_plane, stored) = (&record.control_plane, Record::load(seen)?.filter(|it| it.finished));
    // On a finished node, a token that has expired or was deleted stays gone.
    let has_made_them = spec.keeps_edits(seen) && seen.get::<Value>(&cluster_info::config_map())?.is_some();
    let is_new =
        |token: &Token| !stored.iter().filter_map(Record::control_plane).any(|it| it.token_ids.contains(token.id()));
    let wanted =
        record.tokens.iter().enumerate().filter(|(_, it)| !has_made_them || it.token.as_ref().is_some_and(is_new));
    let issued = wanted
        .map(|(index, it)| Ok(Issued::new(it, seen.now, seen.random(format!("token {index}"))?)))
        .collect::<Result<Vec<_>>>()?;
    let published = cluster_info::objects(
        &StoredCa::require(seen, &control_plane.cluster, Ca::Kubernetes)?.bundle,
        &control_plane.cluster_endpoint(),
    );
    let objects = Plan::objects(
        issued.iter().map(Issued::secret).chain(access::bootstrap_rules(&control_plane.cluster)).chain(published),
    );
    let remembered = stored.filter(|_| !issued.is_empty()).map(|mut record| {
        if let Role::ControlPlane(own) = &mut record.role {
            own.tokens =
                issued.into_iter().map(|it| BootstrapToken { token: Some(it.token), ..Default::default() }).collect();
        }
        record.plan()
    });
    Ok(plan![spec.sparing(seen, objects)?, remembered, cluster_info::follow_tokens()])
}
