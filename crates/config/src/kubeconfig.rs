//! kubeconfig files: what the current context of one says, and new ones with a single context.

use std::{fmt, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Value, json};

use crate::{At, Problem, yaml};

/// PEM text that a kubeconfig holds or points to.
#[derive(Clone, PartialEq, Eq)]
pub enum Source {
    Inline(String),
    File(String),
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if let Self::File(path) = self { path } else { "<inline>" })
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Kubeconfig {
    pub cluster_name: String,
    pub server: String,
    pub tls_server_name: Option<String>,
    pub authority: Option<Source>,
    pub user_name: String,
    pub certificate: Option<Source>,
    pub key: Option<Source>,
    pub token: Option<String>,
    /// The user's other fields, such as `exec` and `tokenFile`.
    pub other_credentials: Map<String, Value>,
}

impl Kubeconfig {
    /// One that has no credentials yet. `authority` is PEM text.
    pub fn new(cluster_name: &str, server: String, authority: String, user_name: &str) -> Self {
        let (cluster_name, user_name) = (cluster_name.into(), user_name.into());
        Self { cluster_name, server, authority: Some(Source::Inline(authority)), user_name, ..Self::default() }
    }

    /// The same with this client certificate and its key, as PEM text.
    pub fn with_client(self, certificate: String, key: &str) -> Self {
        Self { certificate: Some(Source::Inline(certificate)), key: Some(Source::Inline(key.into())), ..self }
    }

    /// Reads the current context. A file with no context and one cluster, like `cluster-info`, gives that cluster.
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, Problem> {
        let document = yaml::read_one(file, bytes)?;
        let refuse = |message: String| Problem::new(file, At::Nowhere, "", message);
        let entries = |list: &str| document[list].as_array().map(Vec::as_slice).unwrap_or_default();
        let named = |list: &str, name: &str| {
            entries(list).iter().find(|entry| entry["name"].as_str().unwrap_or_default() == name)
        };
        let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let (cluster_name, user_name) = match (text(&document["current-context"]), entries("clusters")) {
            (None, [only]) => (text(&only["name"]), None),
            (None, _) => {
                return Err(refuse("it has no current-context; set one with `kubectl config use-context`".into()));
            }
            (Some(current), _) => {
                let undefined = || undefined_context(file, bytes, &current, entries("contexts"));
                let context = &named("contexts", &current).ok_or_else(undefined)?["context"];
                (text(&context["cluster"]), text(&context["user"]))
            }
        };
        let cluster_name = cluster_name.unwrap_or_default();
        let cluster = named("clusters", &cluster_name)
            .ok_or_else(|| refuse(format!("its cluster {cluster_name:?} is not defined")))?;
        let mut cluster = cluster["cluster"].as_object().cloned().unwrap_or_default();
        let mut user = match &user_name {
            Some(name) => {
                named("users", name).ok_or_else(|| refuse(format!("its user {name:?} is not defined")))?["user"]
                    .as_object()
                    .cloned()
            }
            None => None,
        }
        .unwrap_or_default();
        let beside = |path: String| Path::new(file).with_file_name(path).display().to_string();
        // A command without a slash is looked for on the PATH.
        for (key, pointer) in [("tokenFile", ""), ("exec", "/command")] {
            if let Some(Value::String(path)) = user.get_mut(key).and_then(|it| it.pointer_mut(pointer))
                && (path.contains('/') || key == "tokenFile" && !path.is_empty())
            {
                *path = beside(path.clone());
            }
        }
        let source = |fields: &mut Map<String, Value>, key: &str| {
            let (data, path) = (fields.remove(&format!("{key}-data")), fields.remove(key));
            let Some(data) = data.as_ref().and_then(text) else {
                return Ok(path.as_ref().and_then(text).map(beside).map(Source::File));
            };
            let pem = STANDARD
                .decode(data.split_whitespace().collect::<String>())
                .ok()
                .and_then(|pem| String::from_utf8(pem).ok());
            pem.map(|pem| Some(Source::Inline(pem)))
                .ok_or_else(|| refuse(format!("its {key}-data is not base64 of PEM text")))
        };
        Ok(Self {
            server: cluster.get("server").and_then(text).ok_or_else(|| refuse("its cluster has no server".into()))?,
            tls_server_name: cluster.get("tls-server-name").and_then(text),
            authority: source(&mut cluster, "certificate-authority")?,
            certificate: source(&mut user, "client-certificate")?,
            key: source(&mut user, "client-key")?,
            token: user.remove("token").as_ref().and_then(text),
            other_credentials: user,
            user_name: user_name.unwrap_or_default(),
            cluster_name,
        })
    }

    pub fn has_credentials(&self) -> bool {
        self.certificate.is_some() || self.token.is_some() || !self.other_credentials.is_empty()
    }

    pub fn to_json(&self) -> Value {
        let put = |fields: &mut Value, key: &str, source: &Option<Source>| match source {
            Some(Source::Inline(pem)) => fields[format!("{key}-data")] = STANDARD.encode(pem).into(),
            Some(Source::File(path)) => fields[key] = path.as_str().into(),
            None => {}
        };
        let mut cluster = json!({"server": self.server});
        put(&mut cluster, "certificate-authority", &self.authority);
        if let Some(name) = &self.tls_server_name {
            cluster["tls-server-name"] = name.as_str().into();
        }
        let mut document = json!({"apiVersion": "v1", "kind": "Config", "clusters": [{"name": self.cluster_name, "cluster": cluster}]});
        if self.has_credentials() {
            let mut user = Value::Object(self.other_credentials.clone());
            put(&mut user, "client-certificate", &self.certificate);
            put(&mut user, "client-key", &self.key);
            if let Some(token) = &self.token {
                user["token"] = token.as_str().into();
            }
            let context = format!("{}@{}", self.user_name, self.cluster_name);
            document["users"] = json!([{"name": self.user_name, "user": user}]);
            document["contexts"] =
                json!([{"name": context, "context": {"cluster": self.cluster_name, "user": self.user_name}}]);
            document["current-context"] = context.into();
        }
        document
    }

    pub fn to_yaml(&self) -> String {
        yaml::write(&self.to_json())
    }
}

fn undefined_context(file: &str, bytes: &[u8], current: &str, contexts: &[Value]) -> Problem {
    let trees = yaml::read(file, bytes).unwrap_or_default();
    let at = trees.first().and_then(|tree| tree.get("current-context")).map_or(At::Nowhere, |value| value.at);
    let names: Vec<_> = contexts.iter().filter_map(|context| context["name"].as_str()).collect();
    let remedy = match names.is_empty() {
        true => "add it with `kubectl config set-context`".to_owned(),
        false => format!("choose one that is: {}", names.join(", ")),
    };
    Problem::new(file, at, "current-context", format!("the context {current:?} is not defined; {remedy}"))
}
