//! What the user has asked of `join`.

use kadm_config::{
    Documents, Endpoint, Input, JoinRole, JoinString, Kind, Override, Runs, Strictness, Token, inventory::Role,
};
use kadm_plan::{Error, Result};
use kadm_state::Phase;

use crate::{
    Session,
    inventory::{self, Located},
    settings::flags::Setting,
    steps::{self, Step},
};

pub struct Request {
    pub documents: Documents,
    pub join_string: Option<JoinString>,
    pub located: Option<Located>,
    pub steps: Vec<Step>,
    pub is_whole: bool,
    pub is_for_control_plane: bool,
}

impl Request {
    pub async fn read(
        session: &mut Session,
        endpoint: Option<&str>,
        as_control_plane: bool,
        only: Option<Vec<Step>>,
    ) -> Result<Self> {
        if as_control_plane && session.source.inventory.is_some() {
            return Err(inventory::excludes("control-plane"));
        }
        let located = Located::read(session).await?;
        let (input, join_string) = read_input(session, located.as_ref(), endpoint)?;
        let documents = session.load(&input, located.as_ref(), &[Kind::Join])?;
        let role = join_string.as_ref().map(|parsed| &parsed.role);
        let is_asked = as_control_plane
            || (documents.join.control_plane.is_some() && session.source.config.is_some())
            || matches!(role, Some(JoinRole::ControlPlane(_)));
        let (is_for_control_plane, is_whole) =
            (located.as_ref().map_or(is_asked, |it| it.machine().has(Role::ControlPlane)), only.is_none());
        check_keys(session, role, is_for_control_plane || documents.runs() == Runs::Etcd)?;
        let mut steps = only.map_or_else(|| steps::all_but(steps::JOIN, &documents.join.skip_phases), Ok)?;
        // kubeadm has two names for this step, and to skip either is to skip it.
        if is_whole && steps.iter().filter(|step| step.phase == Some(Phase::Etcd)).count() < 2 {
            steps.retain(|step| step.phase != Some(Phase::Etcd));
        }
        Ok(Self { documents, join_string, located, steps, is_whole, is_for_control_plane })
    }

    pub fn has(&self, phase: Phase) -> bool {
        self.steps.iter().any(|step| step.phase == Some(phase))
    }
}

/// The configuration, with the endpoint and `--token` set over it. A join string fills three fields.
fn read_input(
    session: &Session,
    located: Option<&Located>,
    endpoint: Option<&str>,
) -> Result<(Input, Option<JoinString>)> {
    let source = &session.source;
    let mut input = session.input(located.map(|it| &it.inventory), &[Kind::Join])?;
    let by_file =
        input.load(&[Kind::Join], Strictness::Warn).is_ok_and(|documents| documents.join.discovery.file.is_some())
            || source.has(Setting::DiscoveryFile);
    let field = |name: &str| format!("discovery.bootstrapToken.{name}");
    let token = source.text(Setting::Token);
    let join_string = token.filter(|text| JoinString::is_meant(text)).map(str::parse::<JoinString>).transpose()?;
    let token = join_string.as_ref().map(|parsed| parsed.token.expose()).or(token.map(str::to_owned));
    if let Some(token) = token {
        token.parse::<Token>().map_err(|error| Error::input(format!("--token: {error}")))?;
        if !by_file && !source.has(Setting::DiscoveryToken) {
            input.set(Kind::Join, &field("token"), "token", Override::One(token.clone()));
        }
        if !source.has(Setting::TlsBootstrapToken) {
            input.set(Kind::Join, "discovery.tlsBootstrapToken", "token", Override::One(token));
        }
    }
    if let Some(parsed) = &join_string {
        if source.has(Setting::DiscoveryTokenCaCertHash) {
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
    let endpoint = endpoint.map(str::parse::<Endpoint>).transpose()?;
    if let Some(endpoint) = endpoint.or_else(|| join_string.as_ref()?.endpoints.first().cloned()).filter(|_| !by_file) {
        input.set(Kind::Join, &field("apiServerEndpoint"), "token", Override::One(endpoint.to_string()));
    }
    if !input.has(Kind::Join) {
        return Err(Error::input("there is nothing to join: give --token, or a JoinConfiguration with --config")
            .remedy("on a control-plane node, `kadm token create --print-join-command` prints the whole command"));
    }
    Ok((input, join_string))
}

fn check_keys(session: &Session, role: Option<&JoinRole>, needs_keys: bool) -> Result<()> {
    let source = &session.source;
    for setting in [Setting::ApiserverAdvertiseAddress, Setting::ApiserverBindPort, Setting::CertificateKey] {
        if !needs_keys && source.has(setting) {
            session.run.warn(format!(
                "--{} is only for a control-plane node, and has no effect on a worker",
                setting.flag().name
            ));
        }
    }
    match role {
        Some(JoinRole::Worker) if needs_keys => {
            Err(Error::input("this join string is a worker's, and cannot join a control-plane node or an etcd node")
                .remedy("on a control-plane node, run `kadm token create --control-plane --print-join-command`"))
        }
        Some(JoinRole::ControlPlane(_)) if source.has(Setting::CertificateKey) => {
            Err(Error::input("a control-plane node's join string carries its own key")
                .remedy("leave out --certificate-key"))
        }
        _ => Ok(()),
    }
}
