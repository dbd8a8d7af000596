//! Makes clients.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Value};

use crate::{Api, Error, Result};

/// Which servers a client believes.
#[derive(Clone, Copy)]
pub enum Trust<'a> {
    /// Those signed by a CA of this PEM bundle. `name` is checked in place of the URL's host.
    Authority { pem: &'a str, name: Option<&'a str> },
    /// Those that the machine's own CAs vouch for.
    System,
    /// Any. Such a client is never given credentials.
    Anyone,
}

#[derive(Clone, Default)]
pub struct Credentials {
    /// A certificate and its key, as PEM.
    pub certificate: Option<(String, String)>,
    pub token: Option<String>,
    /// A kubeconfig user's other fields, such as `exec`.
    pub other: Map<String, Value>,
}

pub(crate) fn config(server: &str, trust: Trust<'_>, credentials: &Credentials) -> Result<kube::Config> {
    let failed = |cause: &dyn std::fmt::Display| Error::Setup { server: server.into(), cause: cause.to_string() };
    let mut config = kube::Config::new(server.parse().map_err(|error| failed(&error))?);
    config.default_retry = false;
    let agent = http::HeaderValue::from_static(concat!("kadm/", env!("CARGO_PKG_VERSION")));
    config.headers.push((http::header::USER_AGENT, agent));
    config.connect_timeout = Some(Duration::from_secs(5));
    // A server sends a bookmark each minute, so a watch that is silent for longer has lost its connection.
    config.read_timeout = Some(Duration::from_secs(75));
    match trust {
        Trust::Authority { pem, name } => {
            let blocks = pem::parse_many(pem).map_err(|error| failed(&error))?.into_iter();
            config.root_cert =
                Some(blocks.filter(|block| block.tag() == "CERTIFICATE").map(pem::Pem::into_contents).collect());
            config.tls_server_name = name.map(str::to_owned);
        }
        Trust::System => {}
        Trust::Anyone => (config.root_cert, config.accept_invalid_certs) = (Some(Vec::new()), true),
    }
    if !matches!(trust, Trust::Anyone) {
        config.auth_info =
            serde_json::from_value(credentials.other.clone().into()).map_err(|_| failed(&"its user is malformed"))?;
        config.auth_info.token = credentials.token.clone().map(Into::into);
        if let Some((certificate, key)) = &credentials.certificate {
            config.auth_info.client_certificate_data = Some(STANDARD.encode(certificate));
            config.auth_info.client_key_data = Some(secrecy::SecretString::from(STANDARD.encode(key)));
        }
    }
    Ok(config)
}

impl Api {
    pub fn new(server: &str, trust: Trust<'_>, credentials: &Credentials) -> Result<Self> {
        let client = kube::Client::try_from(config(server, trust, credentials)?)
            .map_err(|error| Error::Setup { server: server.into(), cause: crate::error::root_cause(&error) })?;
        Ok(Self::from_client(server, client))
    }

    /// A client that checks no certificate and sends no credentials, for health ports and for first contact.
    pub fn anonymous(server: &str) -> Result<Self> {
        Self::new(server, Trust::Anyone, &Credentials::default())
    }
}
