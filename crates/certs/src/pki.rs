//! The three CAs, their leaves and the service-account key.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kadm_components::certificates::{self, Ca, Leaf, SIGNER_FILE, name_of};
use kadm_config::Master;
use kadm_engine::{
    Plan, Result,
    keystore::{self, StoredCa, refusal},
};
use kadm_host::{Files, Mode};
use kadm_pki::{Authority, PrivateKey};

use crate::{cannot_sign, check_ca_dates, flaw};

/// What is missing, each with the key that is already there for it.
#[derive(Default)]
struct Survey {
    cas: BTreeMap<Ca, StoredCa>,
    new_cas: Vec<(Ca, Option<PrivateKey>)>,
    new_leaves: Vec<(Leaf, Option<PrivateKey>)>,
    new_service_account: Option<Option<PrivateKey>>,
}

fn survey(files: &Files, master: &Master, wanted: &dyn Fn(&str) -> bool, now: Timestamp) -> Result<Survey> {
    let cluster = &master.cluster;
    let paths = |stem: &str| (cluster.pki(&format!("{stem}.crt")), cluster.pki(&format!("{stem}.key")));
    let mut survey = Survey::default();
    let leaves: Vec<_> = certificates::leaves(master).into_iter().filter(|leaf| wanted(&name_of(leaf.stem))).collect();
    for ca in Ca::ALL.into_iter().filter(|ca| ca.is_used_by(master)) {
        let (path, key_path) = paths(ca.stem());
        if wanted(&name_of(ca.stem())) && !files.exists(&path) {
            survey.new_cas.push((ca, keystore::key(files, &key_path)?));
        } else if wanted(&name_of(ca.stem())) || leaves.iter().any(|leaf| leaf.ca == ca) {
            let stored = StoredCa::require(files, cluster, ca)?;
            check_ca_dates(&path, &stored, now)?;
            survey.cas.insert(ca, stored);
        }
    }
    for mut leaf in leaves {
        let (path, key_path) = paths(leaf.stem);
        let (certificate, key, ca) =
            (keystore::bundle(files, &path)?, keystore::key(files, &key_path)?, survey.cas.get(&leaf.ca));
        let flaw = match (&certificate, &key, ca) {
            (Some(_), _, None) => return Err(refusal(&path)(format!("its CA, {}, is gone", paths(leaf.ca.stem()).0))),
            (Some(certificate), Some(key), Some(ca)) => flaw(&path, certificate, key, &ca.bundle, &leaf.profile, now)?,
            _ => Some("it or its key is missing".into()),
        };
        match flaw {
            Some(flaw) if ca.is_some_and(|ca| ca.signer.is_none()) => {
                return Err(cannot_sign(&path, &flaw, leaf.ca.stem()));
            }
            Some(_) => {
                // Clients may rely on a name that this run was not told about.
                let old = certificate.iter().flat_map(|old| old.first().profile.sans.clone());
                let kept: Vec<_> = old.filter(|san| !leaf.profile.sans.contains(san)).collect();
                leaf.profile.sans.extend(kept);
                // A key that has no certificate yet has never been in use.
                survey.new_leaves.push((leaf, key.filter(|_| certificate.is_none())));
            }
            None => {}
        }
    }
    if wanted("sa") {
        let (public_path, key_path) = (cluster.pki("sa.pub"), cluster.pki("sa.key"));
        match (files.read_text(&public_path)?, keystore::key(files, &key_path)?) {
            (Some(public), Some(key)) if key.is_listed_in(&public) => {}
            (Some(_), Some(_)) => return Err(refusal(&public_path)("it is not the public half of sa.key")),
            (Some(_), None) => return Err(refusal(&public_path)("its key, sa.key, is gone")),
            (None, key) => survey.new_service_account = Some(key),
        }
    }
    Ok(survey)
}

/// Refuses now what [`pki`] and [`kubeconfigs`](crate::kubeconfigs) would refuse later, without making a key.
pub fn check(files: &Files, master: &Master, wanted: &dyn Fn(&str) -> bool, now: Timestamp) -> Result<()> {
    survey(files, master, wanted, now)?;
    crate::kubeconfigs::survey(files, master, wanted, kadm_config::layout::KUBERNETES_DIR, now).map(drop)
}

/// Plans the files whose names, such as `etcd-ca`, are `wanted`. Each key is written before its certificate.
pub fn pki(
    files: &Files,
    master: &Master,
    wanted: &dyn Fn(&str) -> bool,
    stock: &kadm_pki::KeyStock,
    now: Timestamp,
) -> Result<Plan> {
    let cluster = &master.cluster;
    let Survey { mut cas, new_cas, new_leaves, new_service_account } = survey(files, master, wanted, now)?;
    let present =
        new_cas.iter().map(|(_, key)| key).chain(new_leaves.iter().map(|(_, key)| key)).chain(&new_service_account);
    stock.reserve(present.filter(|key| key.is_none()).count());
    let external =
        cluster.config.etcd.external.iter().flat_map(|etcd| [&etcd.ca_file, &etcd.cert_file, &etcd.key_file]);
    let read = certificates::paths(master).into_iter().chain(external.flatten().map(ToString::to_string));
    let mut plan = keystore::made_legible(files, read);
    let key_for = |plan: &mut Plan, stem: &str, existing: Option<PrivateKey>| {
        existing.map_or_else(
            || {
                let key = stock.take()?;
                // A certificate must never be found beside a key that is not its own.
                plan.absent(cluster.pki(&format!("{stem}.crt"))).secret(cluster.pki(&format!("{stem}.key")), key.pem());
                Result::Ok(key)
            },
            Ok,
        )
    };
    for (ca, key) in new_cas {
        let signer = Authority::self_signed(
            ca.common_name(),
            key_for(&mut plan, ca.stem(), key)?,
            now,
            cluster.config.ca_certificate_validity.0,
        )?;
        plan.certificate(cluster.pki(&format!("{}.crt", ca.stem())), signer.certificate.pem());
        cas.insert(ca, StoredCa { bundle: signer.certificate.clone().into(), signer: Some(signer) });
    }
    if let Some(StoredCa { bundle, signer: Some(signer) }) = cas.get(&Ca::Kubernetes)
        && bundle.iter().count() > 1
    {
        plan.file(cluster.pki(SIGNER_FILE), signer.certificate.pem(), Mode::Public);
    }
    for (leaf, key) in new_leaves {
        let Some(signer) = cas.get(&leaf.ca).and_then(|ca| ca.signer.as_ref()) else { continue };
        let issue = |key: &PrivateKey| signer.issue(&leaf.profile, key, now, cluster.config.certificate_validity.0);
        let path = cluster.pki(&format!("{}.crt", leaf.stem));
        if files.exists(&path) {
            let key = stock.take()?;
            plan.key_pair(&cluster.pki(leaf.stem), issue(&key)?.pem(), key.pem());
        } else {
            let certificate = issue(&key_for(&mut plan, leaf.stem, key)?)?;
            plan.certificate(path, certificate.pem());
        }
    }
    if let Some(key) = new_service_account {
        let key = key_for(&mut plan, "sa", key)?;
        plan.secret(cluster.pki("sa.pub"), key.public_pem());
    }
    Ok(plan.tightened(cluster))
}
