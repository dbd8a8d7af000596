//! How a joiner comes to trust a cluster. No secret is sent until it does.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use kadm_cluster::{Api, Credentials, Trust};
use kadm_config::{
    Endpoint, Pin, Token,
    kubeconfig::{Kubeconfig, Source},
};
use kadm_engine::{Error, Kind, Result, Run, connect};
use kadm_host::network;
use kadm_pki::Bundle;
use serde_json::Value;

use crate::{
    cluster_info::{self, SIGNATURE_PREFIX},
    jws,
};

const NEW_TOKEN: &str = "make a new one on a master with `kadm token create --print-join-command`";
/// Certificates are dated back by this much, so a smaller difference between clocks does no harm.
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_mins(5);

/// What a joiner was told.
pub struct Invitation {
    pub endpoints: Vec<Endpoint>,
    pub token: Token,
    /// Empty when the user has chosen to skip the check.
    pub pins: Vec<Pin>,
    /// Only a join string knows this.
    pub expires: Option<Timestamp>,
}

/// A cluster whose identity has been checked.
pub struct Trusted {
    pub ca: Bundle,
    /// The server that was checked, and that answers.
    pub server: String,
    /// The server that the cluster tells its nodes to use.
    pub advertised: String,
}

impl Trusted {
    pub fn client(&self, credentials: &Credentials) -> Result<Api> {
        Ok(Api::new(&self.server, Trust::Authority { pem: &self.ca.pem(), name: None }, credentials)?)
    }
}

enum Setback {
    /// The master may still be starting, or may not have signed with the token yet.
    Passing(Error),
    Final(Error),
}

impl<E: Into<Error>> From<E> for Setback {
    fn from(error: E) -> Self {
        Self::Final(error.into())
    }
}

fn refused(message: impl std::fmt::Display) -> Error {
    Error::new(Kind::Cluster, message)
}

/// Tries each endpoint, for as long as `patience` when the trouble may pass.
pub async fn by_token(run: &Run, invitation: &Invitation, patience: Duration) -> Result<Trusted> {
    let (start, mut warned) = (Instant::now(), false);
    loop {
        let mut setbacks = Vec::new();
        for endpoint in &invitation.endpoints {
            match attempt(run, invitation, endpoint).await {
                Ok(trusted) => return Ok(trusted),
                Err(setback) => setbacks.push(setback),
            }
        }
        setbacks.sort_by_key(|setback| matches!(setback, Setback::Final(_)));
        match setbacks.pop() {
            Some(Setback::Passing(error)) if start.elapsed() < patience => {
                if start.elapsed() > Duration::from_secs(8) && !std::mem::replace(&mut warned, true) {
                    run.warn(format!("{}; still trying", error.0.message));
                }
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            Some(Setback::Passing(error) | Setback::Final(error)) => return Err(error),
            None => return Err(Error::input("no endpoint was given")),
        }
    }
}

async fn attempt(run: &Run, invitation: &Invitation, endpoint: &Endpoint) -> std::result::Result<Trusted, Setback> {
    let stranger = Api::anonymous(&endpoint.url())?.with_deadline(Duration::from_secs(5));
    let reached = network::reach(endpoint).await;
    let clock = if reached.is_ok() { cluster_time(&stranger).await } else { None };
    if let Some(end) = invitation.expires.filter(|end| *end <= clock.unwrap_or_else(kadm_host::now)) {
        return Err(refused(format!("the join string expired at {end}")).remedy(NEW_TOKEN).into());
    }
    reached.map_err(|cause| {
        let remedy = format!(
            "check the address, that the master is up, and that TCP port {} is open to this machine",
            endpoint.port()
        );
        Setback::Passing(refused(format!("cannot reach the master at {endpoint}: {cause}")).remedy(remedy))
    })?;
    let skew = clock
        .map(|clock| kadm_host::now().duration_since(clock))
        .filter(|skew| skew.abs() > CLOCK_TOLERANCE)
        .map(|skew| {
            let side = if skew.is_negative() { "behind" } else { "ahead of" };
            format!(
                "this machine's clock is {:#} {side} the cluster's",
                SignedDuration::from_secs(skew.as_secs().abs())
            )
        });
    let published = signed_kubeconfig(&stranger, &invitation.token).await?;
    let (ca, advertised) = describe("cluster-info", &published)?;
    let pinned =
        if invitation.pins.is_empty() { Some(ca.clone()) } else { ca.pinned(&invitation.pins) }.ok_or_else(|| {
            refused(format!("the CA of {endpoint} does not match the pin: it is {}", ca.first().pin))
                .remedy("check that this is the right cluster, and copy the join command from one of its masters again")
        })?;
    let verified =
        Api::new(&endpoint.url(), Trust::Authority { pem: &pinned.pem(), name: None }, &Credentials::default())?;
    match (signed_kubeconfig(&verified, &invitation.token).await, skew) {
        (Ok(again), _) if again != published => {
            Err(refused(format!("{endpoint} gave two different answers; someone may be posing as it")).into())
        }
        (Ok(_), skew) => {
            skew.iter()
                .for_each(|skew| run.warn(format!("{skew}; set it right, or certificates will be judged wrongly")));
            Ok(Trusted { ca, server: endpoint.url(), advertised })
        }
        (Err(Setback::Final(error)), Some(skew)) => {
            Err(refused(skew).details([error.0.message]).remedy("set the clock, with NTP").into())
        }
        (Err(setback), _) => Err(setback),
    }
}

async fn cluster_time(api: &Api) -> Option<Timestamp> {
    jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(api.date().await?).ok()
}

/// The kubeconfig in `cluster-info`, once the token's signature over it holds.
async fn signed_kubeconfig(api: &Api, token: &Token) -> std::result::Result<String, Setback> {
    let (server, id) = (api.server(), token.id());
    let info = match api.get::<Value>(&cluster_info::config_map().path()).await {
        Ok(Some(info)) => info,
        Ok(None) => {
            return Err(Setback::Passing(
                refused(format!("{server} has no cluster-info")).remedy("let `init` finish on the master"),
            ));
        }
        Err(error) if error.code() == Some(401) => {
            let remedy = "copy a kubeconfig with the cluster's CA to this machine, and join with --discovery-file and --tls-bootstrap-token";
            return Err(refused(format!("{server} refuses anonymous requests, so a token cannot discover it"))
                .remedy(remedy)
                .into());
        }
        Err(error @ kadm_cluster::Error::Untrusted { .. }) => {
            return Err(Error::from(error)
                .remedy("use an address that is in the API server's certificate, or add this one to certSANs")
                .into());
        }
        Err(error) => return Err(Setback::Passing(error.into())),
    };
    let kubeconfig = info["data"]["kubeconfig"].as_str().unwrap_or_default();
    match info["data"][format!("{SIGNATURE_PREFIX}{id}")].as_str() {
        Some(signature) if jws::is_valid(token, kubeconfig, signature) => Ok(kubeconfig.into()),
        Some(_) => Err(refused(format!("the secret of token {id} is wrong, or the answer from {server} was altered"))
            .remedy(NEW_TOKEN)
            .into()),
        None => Err(Setback::Passing(
            refused(format!("the token {id} is unknown to {server}: it never existed, was deleted, or has expired"))
                .remedy(NEW_TOKEN),
        )),
    }
}

fn describe(name: &str, kubeconfig: &str) -> Result<(Bundle, String)> {
    let config = Kubeconfig::parse(name, kubeconfig.as_bytes())?;
    let Some(Source::Inline(pem)) = &config.authority else { return Err(refused(format!("{name} holds no CA"))) };
    Ok((Bundle::parse(pem).map_err(|error| refused(format!("the CA in {name}: {error}")))?, config.server))
}

/// Trusts what a kubeconfig says, from a path or an HTTPS URL, and gives the credentials that it holds.
pub async fn by_file(run: &Run, location: &str) -> Result<(Trusted, Option<Credentials>)> {
    let bytes = match location.split_once("://") {
        Some(("https", rest)) => {
            let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            Api::new(&format!("https://{host}"), Trust::System, &Credentials::default())?
                .bytes(if path.is_empty() { "/" } else { path })
                .await?
        }
        Some(("file", path)) => run.files.read_input(path)?,
        Some(_) => return Err(Error::input(format!("{location}: a discovery file's URL must start with https://"))),
        None => run.files.read_input(location)?,
    };
    let config = Kubeconfig::parse(location, &bytes)?;
    let pem = connect::pem(&run.files, config.authority.as_ref())?
        .ok_or_else(|| Error::input(format!("{location}: its cluster has no CA")))?;
    let ca = Bundle::parse(&pem).map_err(|error| Error::input(format!("{location}: its CA: {error}")))?;
    let credentials = config.has_credentials().then(|| connect::credentials(&run.files, &config)).transpose()?;
    Ok((Trusted { ca, advertised: config.server.clone(), server: config.server }, credentials))
}

/// Says what it means when a trusted server turns a joiner's credentials down.
pub async fn check_credentials(api: &Api) -> Result<()> {
    match api.bytes("/api/v1/namespaces/kube-system/configmaps/kubeadm-config").await {
        Err(error) if error.code() == Some(401) => {
            Err(refused("the cluster does not accept the token: it is unknown or has expired").remedy(NEW_TOKEN))
        }
        Err(error) if error.code() == Some(403) => {
            Err(refused("the token may not join nodes").details([error]).remedy(NEW_TOKEN))
        }
        Err(error) if error.code().is_none() => Err(error.into()),
        _ => Ok(()),
    }
}
