//! What the user has asked of `join`.

use kadm_config::{Documents, Endpoint, Input, JoinRole, JoinString, Kind, Override, Runs, Strictness, Token};
use kadm_engine::{Error, Result};

use crate::{session::Session, settings};

/// The configuration, with the endpoint and `--token` set over it. A join string fills three fields.
pub fn read_input(session: &Session) -> Result<(Input, Option<JoinString>)> {
    let args = &session.args;
    let mut input = settings::input(session, &[Kind::Join])?;
    let by_file =
        input.load(&[Kind::Join], Strictness::Warn).is_ok_and(|documents| documents.join.discovery.file.is_some())
            || args.text("discovery-file").is_some();
    let field = |name: &str| format!("discovery.bootstrapToken.{name}");
    let token = args.text("token");
    let join_string = token.filter(|text| JoinString::is_meant(text)).map(str::parse::<JoinString>).transpose()?;
    let token = join_string.as_ref().map(|parsed| parsed.token.expose()).or(token.map(str::to_owned));
    if let Some(token) = token {
        token.parse::<Token>().map_err(|error| Error::input(format!("--token: {error}")))?;
        if !by_file && args.text("discovery-token").is_none() {
            input.set(Kind::Join, &field("token"), "token", Override::One(token.clone()));
        }
        if args.text("tls-bootstrap-token").is_none() {
            input.set(Kind::Join, "discovery.tlsBootstrapToken", "token", Override::One(token));
        }
    }
    if let Some(parsed) = &join_string {
        if !args.list("discovery-token-ca-cert-hash").is_empty() {
            return Err(
                Error::input("a join string carries its own pin").remedy("leave out --discovery-token-ca-cert-hash")
            );
        }
        input.set(
            Kind::Join,
            &field("caCertHashes"),
            "token",
            Override::List(parsed.pins.iter().map(ToString::to_string).collect()),
        );
    }
    let endpoint = args.text("endpoint").map(str::parse::<Endpoint>).transpose()?;
    if let Some(endpoint) = endpoint.or_else(|| join_string.as_ref()?.endpoints.first().cloned()).filter(|_| !by_file) {
        input.set(Kind::Join, &field("apiServerEndpoint"), "token", Override::One(endpoint.to_string()));
    }
    if !input.has(Kind::Join) {
        return Err(Error::input("there is nothing to join: give --token, or a JoinConfiguration with --config")
            .remedy("on a master, `kadm token create --print-join-command` prints the whole command"));
    }
    Ok((input, join_string))
}

pub fn is_for_master(session: &Session, documents: &Documents, join_string: Option<&JoinString>) -> Result<bool> {
    let (args, role) = (&session.args, join_string.map(|parsed| &parsed.role));
    let as_master = match &session.located {
        Some(located) => located.machine().has(kadm_config::inventory::Role::ControlPlane),
        None => {
            args.is_on("control-plane")
                || (documents.join.control_plane.is_some() && args.text("config").is_some())
                || matches!(role, Some(JoinRole::Master(_)))
        }
    };
    let needs_keys = as_master || documents.runs() == Runs::Etcd;
    for flag in ["apiserver-advertise-address", "apiserver-bind-port", "certificate-key"] {
        if !needs_keys && args.text(flag).is_some() {
            session.run.warn(format!("--{flag} is only for a master, and has no effect on a worker"));
        }
    }
    match role {
        Some(JoinRole::Worker) if needs_keys => {
            Err(Error::input("this join string is a worker's, and cannot join a master or an etcd node")
                .remedy("on a master, run `kadm token create --control-plane --print-join-command`"))
        }
        Some(JoinRole::Master(_)) if args.text("certificate-key").is_some() => {
            Err(Error::input("a master's join string carries its own key").remedy("leave out --certificate-key"))
        }
        _ => Ok(as_master),
    }
}
