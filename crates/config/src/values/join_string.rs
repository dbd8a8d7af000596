use std::str::FromStr;

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{CertificateKey, Endpoint, Invalid, Pin, Port, Token, hex, invalid};

/// The format version.
const PREFIX: &str = "kadm1";

/// Everything a machine needs to join, written as one word: `kadm1.BASE64URL(JSON).CHECKSUM`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JoinString {
    #[serde(rename = "e")]
    pub endpoints: Vec<Endpoint>,
    #[serde(rename = "t")]
    pub token: Token,
    #[serde(rename = "p")]
    pub pins: Vec<Pin>,
    #[serde(rename = "r")]
    pub role: JoinRole,
    #[serde(rename = "x", default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    /// Set when the joiner is to ask the discovery service instead of reading `cluster-info`.
    #[serde(rename = "d", default, skip_serializing_if = "Option::is_none")]
    pub discovery_port: Option<Port>,
    /// A worker's token for that service, which knows no control-plane node's.
    #[serde(rename = "w", default, skip_serializing_if = "Option::is_none")]
    pub discovery_token: Option<Token>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JoinRole {
    Worker,
    /// The key opens the shared keys. It is random, and never derives from the token.
    #[serde(rename = "master")]
    ControlPlane(CertificateKey),
}

fn checksum(payload: &str) -> String {
    hex(&digest(&SHA256, payload.as_bytes()).as_ref()[..3])
}

impl JoinString {
    /// Whether `text` is meant as a join string and not as a bare token, whose id has six characters.
    pub fn is_meant(text: &str) -> bool {
        let text = text.trim();
        text.starts_with("kadm") && text.parse::<Token>().is_err()
    }

    pub fn expose(&self) -> String {
        let payload = URL_SAFE_NO_PAD.encode(serde_json::to_vec(self).unwrap_or_default());
        format!("{PREFIX}.{payload}.{}", checksum(&payload))
    }
}

impl FromStr for JoinString {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // Terminals and mail wrap long lines.
        let text: String = text.split_whitespace().collect();
        let parsed = match text.split('.').collect::<Vec<_>>()[..] {
            [PREFIX, payload, sum] if sum == checksum(payload) => {
                URL_SAFE_NO_PAD.decode(payload).ok().and_then(|json| serde_json::from_slice::<Self>(&json).ok())
            }
            [prefix, _, _]
                if prefix.strip_prefix("kadm").and_then(|n| n.parse::<u16>().ok()).is_some_and(|n| n > 1) =>
            {
                return invalid("this join string was made by a newer kadm; upgrade kadm on this machine");
            }
            _ => None,
        };
        match parsed {
            Some(parsed) if !parsed.endpoints.is_empty() && !parsed.pins.is_empty() => Ok(parsed),
            _ => invalid(
                "the join string is malformed, perhaps cut short; copy it again, or make a new one on a control-plane node with \
                 `kadm token create --print-join-command`",
            ),
        }
    }
}
