//! Clients from the files on this node.

use std::time::Duration;

use kadm_cluster::{Api, Credentials, Trust, etcd::Etcd};
use kadm_config::{
    Master, Runs,
    kubeconfig::{Kubeconfig, Source},
    layout,
};
use kadm_host::Files;

use crate::{Result, Run};

pub fn kubeconfig(files: &Files, path: &str) -> Result<Kubeconfig> {
    Ok(Kubeconfig::parse(path, &files.read_input(path)?)?)
}

pub fn pem(files: &Files, source: Option<&Source>) -> Result<Option<String>> {
    match source {
        None => Ok(None),
        Some(Source::Inline(pem)) => Ok(Some(pem.clone())),
        Some(Source::File(path)) => text(files, path).map(Some),
    }
}

fn text(files: &Files, path: &str) -> Result<String> {
    Ok(String::from_utf8_lossy(&files.read_input(path)?).into_owned())
}

pub fn credentials(files: &Files, config: &Kubeconfig) -> Result<Credentials> {
    let certificate = pem(files, config.certificate.as_ref())?.zip(pem(files, config.key.as_ref())?);
    Ok(Credentials { certificate, token: config.token.clone(), other: config.other_credentials.clone() })
}

/// A client for the server that a kubeconfig names.
pub fn client(files: &Files, config: &Kubeconfig) -> Result<Api> {
    let authority = pem(files, config.authority.as_ref())?;
    let trust = authority
        .as_deref()
        .map_or(Trust::System, |pem| Trust::Authority { pem, name: config.tls_server_name.as_deref() });
    Ok(Api::new(&config.server, trust, &credentials(files, config)?)?)
}

pub fn from_file(files: &Files, path: &str) -> Result<Api> {
    client(files, &kubeconfig(files, path)?)
}

/// A client with a kubeconfig's identity, for one particular API server.
pub fn at(files: &Files, path: &str, server: &str) -> Result<Api> {
    let tls_server_name = Some(layout::API_SERVER_NAME.into());
    client(files, &Kubeconfig { server: server.into(), tls_server_name, ..kubeconfig(files, path)? })
}

/// A client for this master's own address, which the door covers, with a kubeconfig's identity.
pub fn local(files: &Files, master: &Master, path: &str) -> Result<Api> {
    Ok(at(files, path, &master.local_endpoint().url())?.with_patience(master.node.timeouts.api_call.0))
}

/// The same, but in a dry run a cluster that is not running counts as empty.
pub async fn or_absent(run: &Run, api: Result<Api>) -> Result<Api> {
    match api {
        Ok(api) if !run.dry_run || api.clone().with_patience(Duration::ZERO).bytes("/version").await.is_ok() => Ok(api),
        Err(error) if !run.dry_run => Err(error),
        _ => Ok(Api::absent()),
    }
}

/// A new client with the agent's identity. A kept one might hold on to a stopping server.
pub fn as_agent(files: &Files, master: &Master) -> Result<Api> {
    let path = if files.exists(layout::AGENT_CONF) { layout::AGENT_CONF } else { layout::ADMIN_CONF };
    at(files, path, &master.local_endpoint().url())
}

/// The etcd member at `url`, with the API server's identity if this node has one.
pub fn etcd_at(files: &Files, master: &Master, url: &str) -> Result<Etcd> {
    as_etcds_client(files, master, url, Etcd::new)
}

/// The same for what a member serves over HTTP.
pub fn etcd_http_at(files: &Files, master: &Master, url: &str) -> Result<Api> {
    Ok(as_etcds_client(files, master, url, Api::new)?.with_deadline(Duration::from_secs(3)))
}

fn as_etcds_client<T>(
    files: &Files,
    master: &Master,
    url: &str,
    client: fn(&str, Trust<'_>, &Credentials) -> kadm_cluster::Result<T>,
) -> Result<T> {
    let paths = match &master.cluster.config.etcd.external {
        Some(external) => [&external.ca_file, &external.cert_file, &external.key_file]
            .map(|path| path.as_ref().map(ToString::to_string)),
        None => {
            let own = if master.runs == Runs::Etcd { "etcd/healthcheck-client" } else { "apiserver-etcd-client" };
            ["etcd/ca.crt", &format!("{own}.crt"), &format!("{own}.key")].map(|name| Some(master.cluster.pki(name)))
        }
    };
    let [authority, certificate, key] = paths.map(|path| path.map(|path| text(files, &path)).transpose());
    let (authority, credentials) =
        (authority?, Credentials { certificate: certificate?.zip(key?), ..Credentials::default() });
    let trust = match &authority {
        Some(pem) => Trust::Authority { pem, name: None },
        None if url.starts_with("http://") => Trust::Anyone,
        None => Trust::System,
    };
    Ok(client(url, trust, &credentials)?)
}
