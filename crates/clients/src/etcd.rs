//! Clients for etcd, and what its members say.

use std::time::Duration;

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use kadm_cluster::{Api, Credentials, Trust, etcd::Etcd};
use kadm_config::{ControlPlane, Runs};
use kadm_host::Files;
use kadm_plan::{
    Error, Result,
    etcd::{External, Member, Quorum, Seat},
};
use kadm_state::{etcd::known_urls, keystore::text};
use serde_json::Value;

const DEADLINE: Duration = Duration::from_secs(3);

/// The member at `url`, with the API server's identity if this node has one.
pub fn at(files: &Files, control_plane: &ControlPlane, url: &str) -> Result<Etcd> {
    as_etcds_client(files, control_plane, url, Etcd::new)
}

/// The member at an address.
pub fn member(files: &Files, control_plane: &ControlPlane, address: std::net::IpAddr) -> Result<Etcd> {
    at(files, control_plane, &kadm_components::etcd::url(address, kadm_config::layout::ETCD_CLIENT_PORT))
}

fn as_etcds_client<T>(
    files: &Files,
    control_plane: &ControlPlane,
    url: &str,
    client: fn(&str, Trust<'_>, &Credentials) -> kadm_cluster::Result<T>,
) -> Result<T> {
    let paths = match &control_plane.cluster.config.etcd.external {
        Some(external) => [&external.ca_file, &external.cert_file, &external.key_file]
            .map(|path| path.as_ref().map(ToString::to_string)),
        None => {
            let own =
                if control_plane.runs == Runs::Etcd { "etcd/healthcheck-client" } else { "apiserver-etcd-client" };
            ["etcd/ca.crt", &format!("{own}.crt"), &format!("{own}.key")]
                .map(|name| Some(control_plane.cluster.pki(name)))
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

/// Asks this node's member, those that its disk knows of, and those at `hints`.
pub async fn quorum(files: &Files, control_plane: &ControlPlane, hints: &[String]) -> Result<Quorum> {
    let client =
        |url: &str| Result::Ok(at(files, control_plane, url)?.with_deadline(kadm_host::load::stretched(DEADLINE)));
    let ask = async |url: String| {
        let etcd = client(&url)?;
        Result::Ok(tokio::try_join!(etcd.status(), etcd.members())?)
    };
    let urls = known_urls(files, control_plane).into_iter().chain(hints.iter().cloned());
    let mut answers: FuturesUnordered<_> = urls.map(ask).collect();
    let mut members = Err(Error::input("no member of etcd is known"));
    while let Some(answer) = answers.next().await {
        // A member that has no leader may be cut off, and its list old.
        let is_current = answer.as_ref().is_ok_and(|(status, _)| status.leader != 0);
        members = answer.map(|(_, members)| members).or_else(|error| members.map_err(|_| error));
        if is_current {
            break;
        }
    }

    let seat = async |member: Member| {
        let status = async { client(member.client_urls.first()?).ok()?.status().await.ok() };
        // Another machine may have taken a dead member's address.
        Seat { status: status.await.filter(|status| status.header.member_id == member.id), member }
    };
    let mut seats = join_all(members?.into_iter().map(seat)).await;
    seats.sort_by(|a, b| a.member.label().cmp(b.member.label()));
    Ok(Quorum { seats })
}

/// Asks each endpoint of an etcd that others run. A cluster whose etcd is its own has none.
pub async fn external(files: &Files, control_plane: &ControlPlane) -> Vec<External> {
    let Some(external) = &control_plane.cluster.config.etcd.external else { return Vec::new() };
    let prefix = control_plane.cluster.config.api_server.extra_args.get("etcd-prefix").unwrap_or("/registry");
    let key = format!("{}/health", prefix.trim_end_matches('/'));

    let ask = async |(index, url): (usize, &String)| {
        let status = async { Some(at(files, control_plane, url).ok()?.status().await.ok()?.version) };
        let over_http = async {
            let client =
                as_etcds_client(files, control_plane, external.http_endpoints.get(index).unwrap_or(url), Api::new)?;
            Result::Ok(
                serde_json::from_slice::<Value>(&client.with_deadline(DEADLINE).bytes("/version").await?)
                    .unwrap_or_default(),
            )
        };
        let read = async { Ok(at(files, control_plane, url)?.read(&key).await?) };
        let (status, http, read) = tokio::join!(status, over_http, read);
        let version = status.or_else(|| Some(http.as_ref().ok()?["etcdserver"].as_str()?.into()));
        External { url: url.clone(), read, http: http.map(drop), version }
    };
    join_all(external.endpoints.iter().enumerate().map(ask)).await
}
