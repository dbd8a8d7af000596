//! Requests with a deadline.

use std::time::Duration;

use http::{Method, Request, Response};
use http_body_util::{BodyExt, Limited};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use crate::{Error, Result, root_cause};

/// No answer that kadm asks for comes near this, and an unverified server must not fill the memory.
const MAX_ANSWER: usize = 256 << 20;

#[derive(Clone, Copy)]
pub enum Patch {
    Merge,
    Strategic,
    /// A list of operations, as in RFC 6902.
    Json,
    /// Server-side apply.
    Apply,
}

/// A client of one HTTP server: an API server or a health port.
#[derive(Clone)]
pub struct Api {
    server: String,
    pub(crate) client: Option<kube::Client>,
    pub(crate) deadline: Duration,
    patience: Duration,
}

impl Api {
    pub(crate) fn from_client(server: &str, client: Option<kube::Client>) -> Self {
        Self { server: server.into(), client, deadline: Duration::from_secs(15), patience: Duration::ZERO }
    }

    /// Gives each request this long.
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Repeats a request that fails for a passing reason, for this long.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub fn server(&self) -> &str {
        &self.server
    }

    pub fn is_absent(&self) -> bool {
        self.client.is_none()
    }

    pub(crate) fn unreachable(&self, cause: String) -> Error {
        Error::unreachable(&self.server, cause)
    }

    /// One request, whatever its status.
    pub async fn exchange(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Response<Vec<u8>>> {
        let Some(client) = &self.client else {
            let mut absent = Response::new(Vec::new());
            *absent.status_mut() = http::StatusCode::NOT_FOUND;
            return Ok(absent);
        };
        let mut request = Request::builder().method(method).uri(path);
        if let Some((content_type, _)) = body {
            request = request.header("content-type", content_type);
        }
        let bytes = body.map(|(_, value)| value.to_string().into_bytes()).unwrap_or_default();
        let request = request
            .body(bytes.into())
            .map_err(|error| Error::Setup { server: self.server.clone(), cause: error.to_string() })?;
        let exchange = async {
            let (head, body) = client.send(request).await.map_err(|error| root_cause(&error))?.into_parts();
            let body = Limited::new(body, MAX_ANSWER).collect().await.map_err(|error| root_cause(&*error))?;
            Ok(Response::from_parts(head, body.to_bytes().into()))
        };
        let answer = timeout(self.deadline, exchange)
            .await
            .unwrap_or_else(|_| Err(format!("no answer within {:?}", self.deadline)));
        answer.map_err(|cause| self.unreachable(cause))
    }

    async fn send(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> Result<Vec<u8>> {
        let request = format!("{method} {}", path.split('?').next().unwrap_or(path));
        let give_up = Instant::now() + self.patience;
        loop {
            let error = match self.exchange(method.clone(), path, body).await {
                Ok(answer) if answer.status().is_success() => {
                    tracing::debug!("{request}: {}", answer.status());
                    return Ok(answer.into_body());
                }
                Ok(answer) => Error::Refused {
                    request: request.clone(),
                    code: answer.status().as_u16(),
                    message: refusal(answer.body()),
                },
                Err(error) => error,
            };
            tracing::debug!("{error}");
            if !error.is_passing() || Instant::now() >= give_up {
                return Err(error);
            }
            sleep(Duration::from_millis(200)).await;
        }
    }

    async fn json<T: DeserializeOwned>(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> Result<T> {
        let answer = self.send(method, path, body).await?;
        // serde's message may quote the value, which could be a Secret's.
        serde_json::from_slice(&answer).map_err(|error| Error::Unreadable {
            request: path.into(),
            cause: format!("unexpected JSON at column {}", error.column()),
        })
    }

    /// The body of a successful answer.
    pub async fn bytes(&self, path: &str) -> Result<Vec<u8>> {
        self.send(Method::GET, path, None).await
    }

    /// An object, or none when it does not exist.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        absent_as_none(self.json(Method::GET, path, None).await)
    }

    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        #[derive(serde::Deserialize)]
        struct List<T> {
            items: Option<Vec<T>>,
        }
        Ok(self.get::<List<T>>(path).await?.and_then(|list| list.items).unwrap_or_default())
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T> {
        self.json(Method::POST, path, Some(("application/json", body))).await
    }

    pub async fn patch(&self, path: &str, kind: Patch, body: &Value) -> Result<Value> {
        let content_type = match kind {
            Patch::Merge => "application/merge-patch+json",
            Patch::Strategic => "application/strategic-merge-patch+json",
            Patch::Json => "application/json-patch+json",
            Patch::Apply => "application/apply-patch+yaml",
        };
        let force = if matches!(kind, Patch::Apply) { "&force=true" } else { "" };
        let path = format!("{path}{}fieldManager=kadm{force}", if path.contains('?') { '&' } else { '?' });
        self.json(Method::PATCH, &path, Some((content_type, body))).await
    }

    /// Deletes an object, and says whether it existed.
    pub async fn delete(&self, path: &str) -> Result<bool> {
        Ok(absent_as_none(self.send(Method::DELETE, path, None).await)?.is_some())
    }

    /// The server's `Date` header.
    pub async fn date(&self) -> Option<String> {
        let answer = self.exchange(Method::GET, "/livez", None).await.ok()?;
        Some(answer.headers().get("date")?.to_str().ok()?.to_owned())
    }
}

fn absent_as_none<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.code() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

/// The message of a Status, or the failed checks of a health report.
fn refusal(body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    let status =
        serde_json::from_str::<Value>(&text).ok().and_then(|status| Some(status["message"].as_str()?.to_owned()));
    let failed: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next()).collect();
    match status {
        Some(message) => message,
        None if failed.is_empty() => text.trim().chars().take(300).collect(),
        None => format!("these checks fail: {}", failed.join(", ")),
    }
}
