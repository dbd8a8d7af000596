//! Bootstrap tokens, as Secrets.

use jiff::Timestamp;
use kadm_cluster::{Api, Locator};
use kadm_config::{
    Token, TokenGroup, TokenId,
    documents::{BootstrapToken, TokenUsage},
};
use kadm_engine::{Error, Plan, Result, Run, Step};
use serde_json::Value;

use crate::{cluster_info, secret, secret_data};

const SECRET_TYPE: &str = "bootstrap.kubernetes.io/token";
pub(crate) const LIST: &str =
    "/api/v1/namespaces/kube-system/secrets?fieldSelector=type%3Dbootstrap.kubernetes.io/token";
const USAGES: [TokenUsage; 2] = [TokenUsage::Authentication, TokenUsage::Signing];

/// A token with nothing left to choose.
#[derive(Clone, Debug, PartialEq)]
pub struct Issued {
    pub token: Token,
    pub description: Option<String>,
    pub expires: Option<Timestamp>,
    pub usages: Vec<TokenUsage>,
    pub groups: Vec<TokenGroup>,
}

pub fn generate() -> Result<Token> {
    Ok(Token::from_random(&kadm_host::random()?))
}

pub fn locator(id: &TokenId) -> Locator {
    Locator::system("Secret", &format!("bootstrap-token-{id}"))
}

impl Issued {
    pub fn new(wanted: &BootstrapToken, now: Timestamp) -> Result<Self> {
        Ok(Self {
            token: wanted.token.clone().map_or_else(generate, Ok)?,
            description: wanted.description.clone(),
            expires: wanted.expiry(now),
            usages: wanted.usages.clone(),
            groups: wanted.groups.clone(),
        })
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
            && !self.groups.contains(&TokenGroup::masters())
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

    fn from_secret(secret: &Value) -> Option<Self> {
        let data = secret_data(secret);
        let text = |key: &str| data.get(key).map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        Some(Self {
            token: format!("{}.{}", text("token-id")?, text("token-secret")?).parse().ok()?,
            description: text("description"),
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

pub async fn list(api: &Api) -> Result<Vec<Issued>> {
    Ok(api.list::<Value>(LIST).await?.iter().filter_map(Issued::from_secret).collect())
}

/// Makes a new token usable at once, without waiting for the controller manager to sign with it.
/// The cluster deletes `belongings` when the token ends.
pub async fn create(run: &Run, api: &Api, token: &Issued, mut belongings: Vec<Value>, now: Timestamp) -> Result<()> {
    if api.get::<Value>(&locator(token.token.id()).path()).await?.is_some() {
        return Err(Error::input(format!("a token with the id {} exists", token.token.id()))
            .remedy("delete it first, or give another"));
    }
    run.apply_to(api, Plan::objects([token.secret()])).await?;
    if !belongings.is_empty() {
        crate::shared_keys::owned_by(api, token.token.id(), &mut belongings).await?;
        run.apply_to(api, Plan::objects(belongings)).await?;
    }
    cluster_info::follow_tokens(run, api, now).await
}

/// Revokes every token that exists before it reports those that do not.
pub async fn delete(run: &Run, api: &Api, ids: &[TokenId], now: Timestamp) -> Result<()> {
    let mut missing = Vec::new();
    for id in ids {
        if !run.apply_to(api, Step::NoObject(locator(id))).await? {
            missing.push(id.as_str());
        }
    }
    cluster_info::follow_tokens(run, api, now).await?;
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::input(format!("there is no token with the id {}", missing.join(" or "))).remedy("see `kadm token list`"))
}
