//! `upgrade plan` and `upgrade diff`. kadm asks nobody which versions exist, so the target is given, or is the kubelet's.

use kadm_addons::{change as addons, coredns, kube_proxy};
use kadm_config::{Component, Kind, Version, documents::UpgradeApply, yaml};
use kadm_engine::{Error, Result};
use serde_json::{Value, json};

use super::{Scope, skew};
use crate::{
    commands::{OUTPUT_VERSION, change::Subject, show},
    console::table::table,
    session::Session,
};

async fn on_master(session: &Session) -> Result<Subject> {
    let subject = Subject::find(session).await?;
    subject.record.master().ok_or_else(|| Error::input("this machine is a worker").remedy("run this on a master"))?;
    Ok(subject)
}

fn tag(image: &str) -> String {
    image.rsplit(':').next().unwrap_or_default().into()
}

pub async fn plan(session: &mut Session) -> Result<()> {
    let mut documents = super::documents(session)?;
    let given = documents.upgrade.plan.clone();
    documents.upgrade.apply = UpgradeApply {
        kubernetes_version: given.kubernetes_version,
        allow_experimental: given.allow_experimental,
        allow_candidates: given.allow_candidates,
        etcd_upgrade: given.etcd_upgrade,
        ignore_preflight_errors: given.ignore_preflight_errors,
        print_config: given.print_config,
        ..UpgradeApply::default()
    };
    let (options, run, subject) =
        (super::options(session, &documents, Scope::Cluster)?, &session.run, on_master(session).await?);
    let current = subject.stored.version.clone();
    let installed = kadm_host::facts::kubelet_version().await.filter(|installed| *installed > current);
    let version = options.kubernetes_version.clone().or(installed).unwrap_or(current.clone());
    skew::check(run, &subject, &version, &options).await?;
    let new = super::target(session, &subject, version.clone(), &options.patches)?;

    // Each row is a component, its node if it has one, and its version before and after.
    let mut rows = Vec::new();
    for it in subject
        .moves(run, &new, options.etcd_upgrade)
        .await?
        .iter()
        .filter(|it| options.etcd_upgrade || it.component() != Component::Etcd)
    {
        let node = if it.is_hosted { String::new() } else { new.node().name.to_string() };
        rows.push([it.component().to_string(), node, tag(it.live.image()), tag(it.wanted.image())]);
    }
    for record in new.master().into_iter() {
        for (name, objects) in
            [("kube-proxy", kube_proxy::objects(&record.master)?), ("CoreDNS", coredns::objects(&record.master)?)]
        {
            let tag = |image: &Value| tag(image.as_str().unwrap_or_default());
            let moves = addons::survey_image(&subject.api, &objects).await?;
            rows.extend(moves.iter().map(|it| [name.into(), String::new(), tag(&it.live), tag(&it.wanted)]));
        }
    }
    for node in subject.api.list::<Value>("/api/v1/nodes").await? {
        let [name, now] = [&node["metadata"]["name"], &node["status"]["nodeInfo"]["kubeletVersion"]]
            .map(|it| it.as_str().unwrap_or_default().into());
        rows.push(["kubelet".into(), name, now, version.to_string()]);
    }
    let component = |[name, node, now, then]: &[String; 4]| json!({"name": name, "nodeName": node, "currentVersion": now, "newVersion": then});
    let upgrade = json!({"description": "version", "components": rows.iter().map(component).collect::<Value>()});
    let available: Vec<_> = (version != current).then_some(upgrade).into_iter().collect();
    let object = json!({"kind": "UpgradePlan", "apiVersion": OUTPUT_VERSION, "availableUpgrades": available, "configVersions": []});
    let text = || {
        let config = (options.print_config == Some(true))
            .then(|| yaml::write(&Kind::Cluster.document(&subject.stored.config)) + "\n");
        let advice = match version == current {
            true => format!("The cluster is at {current}. Name the version to go to: `kadm upgrade plan VERSION`."),
            false => format!(
                "Run `kadm upgrade apply {version}` here, then `{}` on each other node. Upgrade each node's kubelet last.",
                super::FOLLOW_UP
            ),
        };
        format!(
            "{}{}\n{advice}\n",
            config.unwrap_or_default(),
            table(["COMPONENT", "NODE", "CURRENT", "TARGET"], rows.clone())
        )
    };
    session.console.objects(&session.args, &[object], text)
}

pub async fn diff(session: &mut Session) -> Result<()> {
    let (given, subject) = (super::documents(session)?.upgrade.diff, on_master(session).await?);
    let version = session.args.text("version").map(str::parse::<Version>).transpose()?.or(given.kubernetes_version);
    let new = super::target(session, &subject, version.unwrap_or(subject.stored.version.clone()), &Default::default())?;
    let context = session.args.parsed::<u16>("context-lines")?.or(given.context_lines).unwrap_or(3);
    let moves = super::moves(session, &subject, &new, &UpgradeApply::default()).await?;
    session.console.print(&moves.iter().map(|it| show::describe(it, context.into())).collect::<String>());
    Ok(())
}
