//! Issues a leaf again, for the same key, so that a renewal is one atomic write.

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use kadm_components::{certificates, rootless::Ownership};
use kadm_config::{
    Master,
    kubeconfig::{Kubeconfig, Source},
};
use kadm_engine::{
    Error, Plan, Result, Step, connect,
    expiry::Expiry,
    keystore::{StoredCa, refusal},
};
use kadm_host::Files;
use kadm_pki::{Bundle, PrivateKey, Profile};

use crate::{cannot_sign, check_ca_dates};

/// The new certificate for the PEM pair of `leaf`. It says what the old one said, but for what `adjust` changes.
fn reissue(
    files: &Files,
    master: &Master,
    leaf: &Expiry,
    pair: (&str, &str),
    adjust: impl FnOnce(&mut Profile),
    now: Timestamp,
) -> Result<String> {
    let (path, ca) = (&leaf.path, StoredCa::require(files, &master.cluster, leaf.ca)?);
    check_ca_dates(&master.cluster.pki(&format!("{}.crt", leaf.ca.stem())), &ca, now)?;
    let signer = ca.signer.as_ref().ok_or_else(|| cannot_sign(path, "it is to be issued again", leaf.ca.stem()))?;
    let (old, key) = (Bundle::parse(pair.0).map_err(refusal(path))?, PrivateKey::parse(pair.1).map_err(refusal(path))?);
    old.first().check_key(&key).and_then(|()| old.check_issuer(&ca.bundle)).map_err(refusal(path))?;
    let mut profile = old.first().profile.clone();
    adjust(&mut profile);
    Ok(signer.issue(&profile, &key, now, master.cluster.config.certificate_validity.0)?.pem())
}

fn reissue_file(
    files: &Files,
    master: &Master,
    leaf: &Expiry,
    adjust: impl FnOnce(&mut Profile),
    now: Timestamp,
) -> Result<Plan> {
    let text = |path: &str| Result::Ok(String::from_utf8_lossy(&files.read_input(path)?).into_owned());
    let key = text(&format!("{}.key", leaf.path.trim_end_matches(".crt")))?;
    let mut plan = Plan::default();
    plan.certificate(&leaf.path, reissue(files, master, leaf, (&text(&leaf.path)?, &key), adjust, now)?);
    Ok(plan.tightened(&master.cluster))
}

/// The kubeconfig of `leaf`, with a new certificate and its key inside it.
pub fn renewed_kubeconfig(files: &Files, master: &Master, leaf: &Expiry, now: Timestamp) -> Result<Kubeconfig> {
    let config = connect::kubeconfig(files, &leaf.path)?;
    let pair = connect::credentials(files, &config)?.certificate;
    let (old, key) = pair.ok_or_else(|| Error::input(format!("{} has no client certificate", leaf.path)))?;
    let certificate = Some(Source::Inline(reissue(files, master, leaf, (&old, &key), |_| {}, now)?));
    // A kubelet keeps its key in one file with the old certificate.
    let key = PrivateKey::parse(&key).map_err(refusal(&leaf.path))?.pem().into();
    Ok(Kubeconfig { certificate, key: Some(Source::Inline(key)), ..config })
}

pub fn renew(files: &Files, master: &Master, leaf: &Expiry, now: Timestamp) -> Result<Plan> {
    if !leaf.path.ends_with(".conf") {
        return reissue_file(files, master, leaf, |_| {}, now);
    }
    let (old, new) = (connect::kubeconfig(files, &leaf.path)?, renewed_kubeconfig(files, master, leaf, now)?);
    let encoded = |config: &Kubeconfig| match &config.certificate {
        Some(Source::Inline(pem)) => Some(STANDARD.encode(pem)),
        _ => None,
    };
    // People keep other contexts, and their own namespace, in admin.conf.
    let text = files.read_text(&leaf.path)?.unwrap_or_default();
    let swapped =
        encoded(&old).filter(|old| text.contains(old)).zip(encoded(&new)).map(|(old, new)| text.replace(&old, &new));
    let mut plan = Plan::default();
    plan.secret(&leaf.path, swapped.unwrap_or_else(|| new.to_yaml()));
    if let Some((user, group)) = files.owner(&leaf.path).filter(|(user, _)| *user != 0) {
        plan.push(Step::Owned(Ownership { path: leaf.path.clone(), user, group, mode: None }));
    }
    Ok(plan)
}

/// Plans the leaves that must say something else for `new` than for `old`. A name that neither knows of stays.
pub fn follow(files: &Files, old: &Master, new: &Master, now: Timestamp) -> Result<Plan> {
    let mut plan = Plan::default();
    for before in certificates::leaves(old) {
        let Some(after) = certificates::leaves(new).into_iter().find(|leaf| leaf.stem == before.stem) else { continue };
        let (path, wanted) = (new.cluster.pki(&format!("{}.crt", after.stem)), after.profile.sans);
        let dropped: Vec<_> = before.profile.sans.into_iter().filter(|san| !wanted.contains(san)).collect();
        let Some(found) = kadm_engine::keystore::bundle(files, &path)? else { continue };
        let found = &found.first().profile.sans;
        let mut sans: Vec<_> = found.iter().filter(|san| !dropped.contains(san)).cloned().collect();
        sans.extend(wanted.into_iter().filter(|san| !found.contains(san)));
        if sans != *found {
            let leaf = Expiry::read(files, new, after.stem, &path, after.ca)?;
            plan.0.extend(reissue_file(files, new, &leaf, |profile| profile.sans = sans, now)?.0);
        }
    }
    Ok(plan)
}
