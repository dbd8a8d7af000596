//! A kubelet's new certificates, and the return of one that was off when its CA was retired.

use std::time::Duration;

use kadm_components::kubelet;
use kadm_config::{
    TokenGroup,
    documents::{KeyAlgorithm, TokenUsage},
    layout::{KUBELET_CONF, NODE_KEY_CONF},
};
use kadm_pki::{Bundle, Certificate};
use kadm_plan::{Client, Error, Kind, Metadata, Observed, Plan, Result, Step, nodes::Node, plan};
use kadm_state::{
    NodeSpec,
    identity::Identity,
    keystore,
    rotation::{Key, Report, Rotation, Stage, is_member, return_token},
};

use crate::{
    identity::{key, requests::Purpose, signing::Signing},
    tokens::issued::{self, Issued},
};

const SERVING_TIMEOUT: Duration = Duration::from_secs(30);

/// The CA that the certificate in a worker's kubeconfig is to be from, unless it is.
fn due(spec: &NodeSpec, seen: &Observed, path: &str) -> Result<Option<Certificate>> {
    let rotation = spec.rotation.as_ref().filter(|_| spec.control_plane().is_none());
    let own = keystore::client_certificate(seen, path).unwrap_or_default();
    let ca = rotation.map(Rotation::kubelets_ca).transpose()?.flatten();
    Ok(ca.filter(|ca| own.is_none_or(|own| !own.first().is_signed_by(ca))))
}

/// [`Client::Joiner`] is the kubelet here, or the return token if the kubelet is no longer let in.
pub fn node_key(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let Some(ca) = due(spec, seen, NODE_KEY_CONF)? else { return Ok(Plan::default()) };
    key::certify(seen, &spec.node().name, Client::Joiner, &keystore::kubeconfig(seen, KUBELET_CONF)?.server, &ca.into())
}

pub fn kubelet(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let Some(ca) = due(spec, seen, KUBELET_CONF)? else { return Ok(Plan::default()) };
    let (signing, node) =
        (Signing::new(seen, Purpose::Kubelet, &spec.node().name, Client::NodeKey)?, spec.node().clone());
    let key = seen.key(KUBELET_CONF, KeyAlgorithm::EcdsaP256)?;
    let (request, wait) =
        (signing.create(&key)?, signing.wait("the node's certificate", node.timeouts.tls_bootstrap.0));
    let key = key.pem().to_owned();
    let store = Step::later(move |seen| {
        let certificate = signing.certificate(seen)?;
        if !Bundle::parse(&certificate)?.first().is_signed_by(&ca) {
            return Err(Error::new(Kind::Cluster, "the controller manager has not signed with the new CA"));
        }
        keystore::in_kubelets_store(&node, keystore::kubeconfig(seen, KUBELET_CONF)?.with_client(certificate, &key))
    });
    Ok(plan![Step::As(Client::NodeKey, request.into()), wait, store])
}

/// A kubelet that asked by itself would serve without the chain, and a pod such as metrics-server that knows only the old
/// CA could not verify it.
pub fn serving(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let Some(rotation) = spec.rotation.as_ref().filter(|it| !it.is_leak) else { return Ok(Plan::default()) };
    let (node, current) = (spec.node(), kubelet::serving_certificate(spec.node()));
    let found = rotation.kubelets_ca()?.zip(keystore::bundle(seen, &current).unwrap_or_default());
    let Some((_, old)) = found.filter(|(ca, old)| !old.first().is_signed_by(ca)) else { return Ok(Plan::default()) };
    let signing = Signing::new(seen, Purpose::Serving, &node.name, Client::JoiningKubelet)?;
    let key = seen.key(&current, KeyAlgorithm::EcdsaP256)?;
    let request = Step::As(Client::JoiningKubelet, signing.create_for(&key, old.first().profile.sans.clone())?.into());
    let (wait, rest) =
        (signing.wait("the kubelet's serving certificate", SERVING_TIMEOUT), rotation.chain.clone() + key.pem());
    let store = Step::later(move |seen| {
        let dated = current.replace("-current.", &seen.now.strftime("-%Y-%m-%d-%H-%M-%S.").to_string());
        Ok(plan![
            Step::secret(&dated, signing.certificate(seen)? + &rest),
            Step::Link { path: current.clone(), target: dated }
        ])
    });
    Ok(Step::Optional(Some("the kubelet has to ask by itself: "), plan![request, wait, store]).into())
}

pub(super) fn is_behind(rotation: &Rotation, node: &Node) -> bool {
    let enough = if rotation.has(Key::Ca) { Stage::Renew } else { Stage::Prepare };
    !is_member(node) && !Report::of(node, rotation).has_reached(enough)
}

pub(super) fn note_missed(seen: &Observed, rotation: &mut Rotation, nodes: &[Node]) -> Result<()> {
    let (identities, behind) =
        (Identity::list(seen)?, nodes.iter().filter(|it| rotation.has(Key::Ca) && is_behind(rotation, it)));
    let missed = Vec::from_iter(behind.filter_map(|it| Some((it.name().to_owned(), identities.get(it.name())?.key?))));
    rotation.missed.extend(missed);
    Ok(())
}

/// Keeps a return token for each worker that has missed a rotation, until it is back or gone.
pub(super) fn follow_missed(seen: &Observed, rotation: &mut Rotation, nodes: &[Node]) -> Result<Plan> {
    let mut plan = Plan::default();
    for (name, pin) in rotation.missed.clone() {
        let token = Issued {
            token: return_token(pin),
            description: Some(format!("Lets {name}, which has missed a rotation, ask with its node key")),
            created: seen.now,
            expires: None,
            usages: vec![TokenUsage::Authentication],
            groups: vec![TokenGroup::returning()],
        };
        let is_awaited = nodes.iter().any(|it| it.name() == name && is_behind(rotation, it));
        if !is_awaited {
            rotation.missed.remove(&name);
        }
        plan.push(match is_awaited && !rotation.ends_chain() {
            true => Plan::objects([token.secret()]).missing(seen)?,
            false => Step::NoObject(issued::locator(token.token.id())).into(),
        });
    }
    Ok(plan)
}
