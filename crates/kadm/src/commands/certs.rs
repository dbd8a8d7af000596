//! `certs` and `kubeconfig user`.

use kadm_certs::UserCredential;
use kadm_components::certificates::Ca;
use kadm_components::certificates::name_of;
use kadm_config::{GoDuration, Master, layout};
use kadm_engine::keystore::StoredCa;
use kadm_engine::{
    Error, Result,
    expiry::{Expiry, expiries},
    record::Record,
};
use kadm_host::now;
use kadm_lifecycle::adopt;
use serde_json::{Value, json};

use crate::{
    console::table::{table, time_left},
    session::Session,
    settings::{self, VersionNeed},
};

/// The master as the user, kadm's record or the cluster describes it, in that order.
pub async fn master(session: &mut Session) -> Result<Master> {
    let record = Record::load(&session.run.files)?;
    let files = &session.run.files;
    if record.is_none()
        && !settings::is_given(&session.args)
        && files.is_live()
        && adopt::check_is_master(files).is_ok()
    {
        match super::this::adopted(session).await {
            Ok(record) => return Ok(record.master),
            Err(error) => session.run.warn(format!(
                "using the default configuration, since the cluster's cannot be read: {}",
                error.0.message
            )),
        }
    }
    settings::stored_or_given(session, record.as_ref().and_then(Record::master), VersionNeed::Any).await
}

pub fn certificate_key(session: &Session) -> Result<()> {
    session.console.print(&format!("{}\n", kadm_discovery::shared_keys::generate_key()?.expose()));
    Ok(())
}

pub async fn check_expiration(session: &mut Session) -> Result<()> {
    let (master, now) = (master(session).await?, now());
    let (cas, leaves): (Vec<_>, Vec<_>) =
        expiries(&session.run.files, &master)?.into_iter().partition(|expiry| expiry.is_ca);
    let object = |expiry: &Expiry| {
        let mut object = json!({
            "name": expiry.name,
            "expirationDate": expiry.ends,
            "residualTime": expiry.ends.map_or(0, |end| end.as_second() - now.as_second()),
            "externallyManaged": expiry.external && expiry.ends.is_some(),
            "missing": expiry.ends.is_none(),
        });
        if !expiry.is_ca {
            object["caName"] = name_of(expiry.ca.stem()).into();
        }
        object
    };
    let cells = |expiry: &Expiry| match expiry.ends {
        Some(end) => {
            let external = if expiry.external { "yes" } else { "no" };
            [
                expiry.name.clone(),
                end.strftime("%b %d, %Y %H:%M UTC").to_string(),
                time_left(now, end),
                name_of(expiry.ca.stem()),
                external.into(),
            ]
        }
        None => [format!("!MISSING! {}", expiry.name), String::new(), String::new(), String::new(), String::new()],
    };
    let text = || {
        let leaves = table(
            ["CERTIFICATE", "EXPIRES", "RESIDUAL TIME", "CERTIFICATE AUTHORITY", "EXTERNALLY MANAGED"],
            leaves.iter().map(cells),
        );
        let cas = cas.iter().map(cells).map(|[name, expires, left, _, external]| [name, expires, left, external]);
        format!("{leaves}\n{}", table(["CERTIFICATE AUTHORITY", "EXPIRES", "RESIDUAL TIME", "EXTERNALLY MANAGED"], cas))
    };
    let report = json!({
        "kind": "CertificateExpirationInfo",
        "apiVersion": super::OUTPUT_VERSION,
        "certificates": leaves.iter().map(object).collect::<Value>(),
        "certificateAuthorities": cas.iter().map(object).collect::<Value>(),
    });
    session.console.objects(&session.args, &[report], text)
}

pub async fn generate_csr(session: &mut Session) -> Result<()> {
    let master = settings::stored_or_given(session, None, VersionNeed::Any).await?;
    session.lock_if_root()?;
    let folder = session.args.text("kubeconfig-dir").unwrap_or(layout::KUBERNETES_DIR);
    session.run.apply(kadm_certs::signing_requests(&session.run.files, &master, folder)?).await?;
    session.console.result("", json!({"dryRun": session.run.dry_run}));
    Ok(())
}

pub async fn user(session: &mut Session) -> Result<()> {
    let name = session.args.required("client-name")?.to_owned();
    let master = master(session).await?;
    let (args, files) = (&session.args, &session.run.files);
    let (organizations, validity) = (args.list("org"), args.parsed::<GoDuration>("validity-period")?);
    let credential = match args.text("token") {
        Some(_) if !organizations.is_empty() || validity.is_some() => {
            return Err(Error::input("--org and --validity-period are for a certificate, not for --token"));
        }
        Some(token) => UserCredential::Token(token.trim().into()),
        None => UserCredential::Certificate {
            organizations,
            validity: validity.unwrap_or(master.cluster.config.certificate_validity).0,
        },
    };
    if let UserCredential::Certificate { validity, .. } = &credential
        && let Some(ca) = StoredCa::require(files, &master.cluster, Ca::Kubernetes)?.signer
        && now().checked_add(*validity).ok().is_none_or(|end| end > ca.certificate.not_after)
    {
        session
            .run
            .warn(format!("the certificate ends sooner than asked, with its CA, at {}", ca.certificate.not_after));
    }
    session.console.print(&kadm_certs::user_kubeconfig(files, &master, &name, credential, now())?.to_yaml());
    Ok(())
}
