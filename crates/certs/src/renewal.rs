//! Issues a leaf again, for a new key. Servers show their certificates to anybody, so a key that was kept would stay
//! of use to whoever had once stolen it.

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use kadm_components::{certificates, rootless::Ownership};
use kadm_config::{
    Master,
    kubeconfig::{Kubeconfig, Source},
};
use kadm_engine::{
    Error, Plan, Result, Step, connect,
    expiry::{self, Expiry},
    keystore::{StoredCa, refusal},
};
use kadm_host::Files;
use kadm_pki::{Bundle, PrivateKey, Profile};

use crate::{cannot_sign, check_ca_dates};

/// The certificate for `key`. It says what the PEM text `old` said, but for what `adjust` changes.
fn reissue(
    files: &Files,
    master: &Master,
    leaf: &Expiry,
    (old, key): (&str, &PrivateKey),
    adjust: impl FnOnce(&mut Profile),
    now: Timestamp,
) -> Result<String> {
    let (path, ca) = (&leaf.path, StoredCa::require(files, &master.cluster, leaf.ca)?);
    check_ca_dates(&master.cluster.pki(&format!("{}.crt", leaf.ca.stem())), &ca, now)?;
    let signer = ca.signer.as_ref().ok_or_else(|| cannot_sign(path, "it is to be issued again", leaf.ca.stem()))?;
    let old = Bundle::parse(old).map_err(refusal(path))?;
    old.check_issuer(&ca.bundle).map_err(refusal(path))?;
    let mut profile = old.first().profile.clone();
    adjust(&mut profile);
    Ok(signer.issue(&profile, key, now, master.cluster.config.certificate_validity.0)?.pem())
}

fn reissue_file(
    files: &Files,
    master: &Master,
    leaf: &Expiry,
    key: &PrivateKey,
    adjust: impl FnOnce(&mut Profile),
    now: Timestamp,
) -> Result<Plan> {
    let old = String::from_utf8_lossy(&files.read_input(&leaf.path)?).into_owned();
    let mut plan = Plan::default();
    plan.key_pair(
        leaf.path.trim_end_matches(".crt"),
        reissue(files, master, leaf, (&old, key), adjust, now)?,
        key.pem(),
    );
    Ok(plan.tightened(&master.cluster))
}

/// The kubeconfig of `leaf`, with `key` and a new certificate inside it.
pub fn renewed_kubeconfig(
    files: &Files,
    master: &Master,
    leaf: &Expiry,
    key: &PrivateKey,
    now: Timestamp,
) -> Result<Kubeconfig> {
    let config = connect::kubeconfig(files, &leaf.path)?;
    let old = connect::pem(files, config.certificate.as_ref())?;
    let old = old.ok_or_else(|| Error::input(format!("{} has no client certificate", leaf.path)))?;
    let certificate = Some(Source::Inline(reissue(files, master, leaf, (&old, key), |_| {}, now)?));
    Ok(Kubeconfig { certificate, key: Some(Source::Inline(key.pem().into())), ..config })
}

pub fn renew(files: &Files, master: &Master, leaf: &Expiry, key: &PrivateKey, now: Timestamp) -> Result<Plan> {
    if !leaf.path.ends_with(".conf") {
        return reissue_file(files, master, leaf, key, |_| {}, now);
    }
    let (old, new) = (connect::kubeconfig(files, &leaf.path)?, renewed_kubeconfig(files, master, leaf, key, now)?);
    let swap = |text: String, pair: [&Option<Source>; 2]| {
        let [Some(Source::Inline(old)), Some(Source::Inline(new))] = pair else { return None };
        let old = STANDARD.encode(old);
        text.contains(&old).then(|| text.replace(&old, &STANDARD.encode(new)))
    };
    // People keep other contexts, and their own namespace, in admin.conf.
    let pairs = [[&old.certificate, &new.certificate], [&old.key, &new.key]];
    let swapped = pairs.into_iter().try_fold(files.read_text(&leaf.path)?.unwrap_or_default(), swap);
    let mut plan = Plan::default();
    plan.secret(&leaf.path, swapped.unwrap_or_else(|| new.to_yaml()));
    if let Some((user, group)) = files.owner(&leaf.path).filter(|(user, _)| *user != 0) {
        plan.push(Step::Owned(Ownership { path: leaf.path.clone(), user, group, mode: None }));
    }
    Ok(plan)
}

/// Plans the leaves that must say something else for `new` than for `old`. A name that neither knows of stays.
pub fn follow(files: &Files, old: &Master, new: &Master, now: Timestamp) -> Result<Plan> {
    let (mut plan, mut done) = (Plan::default(), Vec::new());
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
            let key = PrivateKey::generate(new.cluster.key_algorithm())?;
            plan.0.extend(reissue_file(files, new, &leaf, &key, |profile| profile.sans = sans, now)?.0);
            done.push(path);
        }
    }
    if old.cluster.config.certificate_validity != new.cluster.config.certificate_validity {
        let is_left =
            |leaf: &Expiry| leaf.ends.is_some() && !leaf.is_ca && !leaf.external && !done.contains(&leaf.path);
        for leaf in expiry::each(files, new).into_iter().flatten().filter(is_left) {
            plan.0.extend(renew(files, new, &leaf, &PrivateKey::generate(new.cluster.key_algorithm())?, now)?.0);
        }
    }
    Ok(plan)
}
