//! Follows a list of objects as it changes.

use std::{collections::BTreeMap, ops::ControlFlow, pin::pin};

use futures::{AsyncBufReadExt, StreamExt};
use serde_json::Value;

use crate::{Api, Error, Result, root_cause};

impl Api {
    /// Shows `look` the objects of a list, and again after each change, until it breaks or the watch is lost.
    pub async fn watch<T>(&self, list: &str, mut look: impl FnMut(&[&Value]) -> ControlFlow<T>) -> Result<T> {
        let key = |object: &Value| object["metadata"]["uid"].to_string();
        let first: Value = self.get(list).await?.unwrap_or_default();
        let mut objects: BTreeMap<_, _> =
            first["items"].as_array().into_iter().flatten().map(|item| (key(item), item.clone())).collect();
        let mut version = first["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
        if let ControlFlow::Break(result) = look(&objects.values().collect::<Vec<_>>()) {
            return Ok(result);
        }
        let client = self.client.as_ref().ok_or_else(|| self.unreachable("it does not exist yet".into()))?;
        loop {
            let joint = if list.contains('?') { '&' } else { '?' };
            let path = format!(
                "{list}{joint}watch=true&allowWatchBookmarks=true&timeoutSeconds=280&resourceVersion={version}"
            );
            let request =
                http::Request::get(path).body(Vec::new()).map_err(|error| self.unreachable(error.to_string()))?;
            let stream = client.request_stream(request).await.map_err(|error| self.unreachable(root_cause(&error)))?;
            let mut lines = pin!(stream.lines());
            while let Some(line) = lines.next().await {
                let line = line.map_err(|error| self.unreachable(root_cause(&error)))?;
                let mut event: Value = serde_json::from_str(&line)
                    .map_err(|_| Error::Unreadable { request: list.into(), cause: "an event is not JSON".into() })?;
                let object = event["object"].take();
                version = object["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
                match event["type"].as_str() {
                    Some("ADDED" | "MODIFIED") => objects.insert(key(&object), object),
                    Some("DELETED") => objects.remove(&key(&object)),
                    Some("BOOKMARK") => continue,
                    _ => return Err(self.unreachable(format!("the watch ended: {}", object["message"]))),
                };
                if let ControlFlow::Break(result) = look(&objects.values().collect::<Vec<_>>()) {
                    return Ok(result);
                }
            }
            // A server that is shutting down ends each watch at once.
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    }
}
