//! Bootstrap tokens, as Secrets.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kadm_config::{
    Token, TokenGroup, TokenId,
    documents::{BootstrapToken, TokenUsage},
};
use kadm_plan::{Locator, Observed, Result, Selection};
use serde_json::Value;

use crate::secrets::{entry, secret};

const SECRET_TYPE: &str = "bootstrap.kubernetes.io/token";
const USAGES: [TokenUsage; 2] = [TokenUsage::Authentication, TokenUsage::Signing];

/// A token with nothing left to choose.
#[derive(Clone, Debug, PartialEq)]
pub struct Issued {
    pub token: Token,
    pub description: Option<String>,
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
    pub usages: Vec<TokenUsage>,
    pub groups: Vec<TokenGroup>,
}

pub fn secrets() -> Selection {
    Selection::system::<Secret>().with_field("type", SECRET_TYPE)
}

pub fn locator(id: &TokenId) -> Locator {
    Locator::system::<Secret>(format!("bootstrap-token-{id}"))
}

impl Issued {
    /// `random` makes the token, unless it is given.
    pub fn new(wanted: &BootstrapToken, now: Timestamp, random: [u8; 32]) -> Self {
        let (token, description) =
            (wanted.token.clone().unwrap_or_else(|| Token::from_random(&random)), wanted.description.clone());
        Self {
            token,
            description,
            created: now,
            expires: wanted.expiry(now),
            usages: wanted.usages.clone(),
            groups: wanted.groups.clone(),
        }
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        self.expires.is_none_or(|end| end > now)
    }

    pub fn signs(&self) -> bool {
        self.usages.contains(&TokenUsage::Signing)
    }

    pub fn joins_workers(&self) -> bool {
        USAGES.iter().all(|usage| self.usages.contains(usage))
            && self.groups.contains(&TokenGroup::nodes())
            && !self.groups.contains(&TokenGroup::control_plane())
    }

    pub fn secret(&self) -> Value {
        let groups = self.groups.iter().map(TokenGroup::as_str).collect::<Vec<_>>().join(",");
        let usages = self.usages.iter().map(|usage| format!("usage-bootstrap-{usage}")).collect::<Vec<_>>();
        let fields = [
            ("token-id", Some(self.token.id().to_string())),
            ("token-secret", Some(self.token.secret().into())),
            ("description", self.description.clone()),
            ("expiration", self.expires.map(|end| end.to_string())),
            ("auth-extra-groups", Some(groups).filter(|groups| !groups.is_empty())),
        ];
        let fields = fields.into_iter().chain(usages.iter().map(|usage| (usage.as_str(), Some("true".into()))));
        let data = fields.filter_map(|(key, text)| Some((key, text?.into_bytes())));
        secret(&format!("bootstrap-token-{}", self.token.id()), SECRET_TYPE, data)
    }

    fn from_secret(secret: &Secret, now: Timestamp) -> Option<Self> {
        let text =
            |key: &str| Some(String::from_utf8_lossy(entry(secret, key)).into_owned()).filter(|text| !text.is_empty());
        Some(Self {
            token: format!("{}.{}", text("token-id")?, text("token-secret")?).parse().ok()?,
            description: text("description"),
            created: secret.metadata.creation_timestamp.as_ref().map_or(now, |time| time.0),
            expires: text("expiration").map(|end| end.parse()).transpose().ok()?,
            usages: USAGES
                .into_iter()
                .filter(|usage| text(&format!("usage-bootstrap-{usage}")).is_some_and(|on| on == "true"))
                .collect(),
            groups: text("auth-extra-groups")
                .unwrap_or_default()
                .split(',')
                .filter_map(|group| group.parse().ok())
                .collect(),
        })
    }
}

pub fn list(seen: &Observed) -> Result<Vec<Issued>> {
    Ok(seen.all(secrets())?.iter().filter_map(|secret| Issued::from_secret(secret, seen.now)).collect())
}
