//! The runtime, and an external etcd.

use kadm_config::Master;
use kadm_engine::{cause::runtime_remedy, external_etcd};
use kadm_host::{Files, cri::Runtime};

use crate::{Candidate, Findings};

pub async fn check(files: &Files, candidate: &Candidate<'_>, findings: &mut Findings) {
    if let Err(error) = Runtime::at(&candidate.node.cri_socket).version().await {
        findings.fail("CRI", error.to_string(), runtime_remedy(&error));
    }
    if let Some(master) = candidate.master {
        external_etcd(files, master, findings).await;
    }
}

pub async fn external_etcd(files: &Files, master: &Master, findings: &mut Findings) {
    let Some(external) = &master.cluster.config.etcd.external else { return };
    let paths = [&external.ca_file, &external.cert_file, &external.key_file].into_iter().flatten();
    let missing: Vec<_> = paths.filter(|path| !files.exists(path.as_path())).map(|path| path.as_str()).collect();
    if !missing.is_empty() {
        let message = format!("etcd.external names files that do not exist: {}", missing.join(", "));
        return findings.fail("ExternalEtcdClientCertificates", message, "copy them from the etcd cluster");
    }
    let (check, version) = ("ExternalEtcdVersion", &master.cluster.version);
    let (endpoints, least) = (external_etcd::survey(files, master).await, master.cluster.release().least_external_etcd);
    let ask = async |url: &String| {
        kadm_engine::Result::Ok(kadm_engine::connect::etcd_http_at(files, master, url)?.bytes("/version").await?)
    };
    let mut silent = Vec::new();
    for url in &external.http_endpoints {
        silent.extend(ask(url).await.err());
    }
    if let Some(error) = silent.first().filter(|_| silent.len() == external.http_endpoints.len()) {
        findings.fail(
            check,
            format!("none of etcd.external.httpEndpoints answers: {}", error.0.message),
            "correct them, or leave them out",
        );
    }
    let is_usable = endpoints.iter().any(|endpoint| endpoint.read.is_ok());
    for external_etcd::Endpoint { url, version: found, read } in endpoints {
        let remedy = "check etcd.external, that etcd runs, and that the certificate's user may read and write its keys";
        match (read, found) {
            (Err(error), _) if is_usable => findings.warn(check, error.0.message, remedy),
            (Err(error), _) => findings.fail(check, format!("no external etcd answers: {}", error.0.message), remedy),
            (Ok(()), Some(found)) if found < least => {
                let message = format!("the etcd at {url} is {found}, and Kubernetes {version} needs {least} or later");
                findings.fail(check, message, "upgrade that etcd first");
            }
            (Ok(()), Some(_)) => {}
            (Ok(()), None) => {
                let remedy =
                    format!("see that it is {least} or later, or name its HTTP URLs in etcd.external.httpEndpoints");
                findings.warn(check, format!("the etcd at {url} does not tell this user its version"), remedy);
            }
        }
    }
}
