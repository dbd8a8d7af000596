//! Follows a list of objects as it changes.

use std::{collections::BTreeMap, ops::ControlFlow, pin::pin, time::Duration};

use futures::{AsyncBufReadExt, StreamExt};
use serde_json::Value;
use tokio::time::timeout;

use crate::{Api, Error, Result, root_cause};

const PAGE: usize = 250;
/// A server sends a bookmark each minute, so a watch that is silent for this long has lost its connection.
const SILENCE: Duration = Duration::from_secs(75);

/// What is kept of each object of a list, by its UID.
struct Seen<F> {
    objects: BTreeMap<String, Value>,
    version: String,
    essence: F,
}

impl<F: Fn(Value) -> Value> Seen<F> {
    /// Takes an object as it is now, and says whether what is kept of it has changed.
    fn put(&mut self, object: Value) -> bool {
        let (key, new) = (object["metadata"]["uid"].to_string(), (self.essence)(object));
        let is_new = self.objects.get(&key) != Some(&new);
        self.objects.insert(key, new);
        is_new
    }

    fn note_version(&mut self, object: &Value) {
        self.version = object["metadata"]["resourceVersion"].as_str().unwrap_or_default().into();
    }

    /// Takes one event of a watch, and says whether anything has changed. The error is why the watch has ended.
    fn take(&mut self, mut event: Value) -> std::result::Result<bool, String> {
        let object = event["object"].take();
        self.note_version(&object);
        match event["type"].as_str() {
            Some("ADDED" | "MODIFIED") => Ok(self.put(object)),
            Some("DELETED") => Ok(self.objects.remove(&object["metadata"]["uid"].to_string()).is_some()),
            Some("BOOKMARK") => Ok(false),
            _ => Err(format!("the watch ended: {}", object["message"])),
        }
    }

    fn all(&self) -> Vec<&Value> {
        self.objects.values().collect()
    }
}

impl Api {
    /// Shows `look` the objects of a list, and again after each change, until it breaks or the watch is lost.
    pub async fn watch<T>(&self, list: &str, look: impl FnMut(&[&Value]) -> ControlFlow<T>) -> Result<T> {
        self.watch_essence(list, std::convert::identity, look).await
    }

    /// The same for the part of each object that `essence` gives. The rest is not kept, and a change to it is not shown,
    /// so a long list of large objects that change often costs little.
    pub async fn watch_essence<T>(
        &self,
        list: &str,
        essence: impl Fn(Value) -> Value,
        mut look: impl FnMut(&[&Value]) -> ControlFlow<T>,
    ) -> Result<T> {
        let list = format!("{list}{}", if list.contains('?') { '&' } else { '?' });
        let mut seen = Seen { objects: BTreeMap::new(), version: String::new(), essence };
        let mut next = Some(String::new());
        while let Some(token) = next {
            let mut page: Value = self.get(&format!("{list}limit={PAGE}&continue={token}")).await?.unwrap_or_default();
            seen.note_version(&page);
            next = page["metadata"]["continue"].as_str().filter(|token| !token.is_empty()).map(str::to_owned);
            for item in page.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten() {
                seen.put(item.take());
            }
        }
        if let ControlFlow::Break(result) = look(&seen.all()) {
            return Ok(result);
        }
        let client = self.client.as_ref().ok_or_else(|| self.unreachable("it does not exist yet".into()))?;
        loop {
            let path = format!(
                "{list}watch=true&allowWatchBookmarks=true&timeoutSeconds=280&resourceVersion={}",
                seen.version
            );
            let request =
                http::Request::get(path).body(Vec::new()).map_err(|error| self.unreachable(error.to_string()))?;
            let silent = |_| self.unreachable(format!("no answer within {:?}", self.deadline));
            let stream = timeout(self.deadline, client.request_stream(request)).await.map_err(silent)?;
            let mut lines = pin!(stream.map_err(|error| self.unreachable(root_cause(&error)))?.lines());
            while let Ok(Some(line)) = timeout(SILENCE, lines.next()).await {
                let line = line.map_err(|error| self.unreachable(root_cause(&error)))?;
                let event = serde_json::from_str::<serde_json::Map<_, _>>(&line)
                    .map_err(|_| Error::Unreadable { request: list.clone(), cause: "an event is not JSON".into() })?;
                if seen.take(event.into()).map_err(|cause| self.unreachable(cause))?
                    && let ControlFlow::Break(result) = look(&seen.all())
                {
                    return Ok(result);
                }
            }
            // A server that is shutting down ends each watch at once.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_change_to_the_essence_counts() {
        let mut seen =
            Seen { objects: BTreeMap::new(), version: String::new(), essence: |mut it: Value| it["spec"].take() };
        for (version, (kind, spec, has_changed)) in
            [("ADDED", 1, true), ("MODIFIED", 1, false), ("MODIFIED", 2, true), ("BOOKMARK", 0, false)]
                .into_iter()
                .enumerate()
        {
            let object = json!({"metadata": {"uid": "a", "resourceVersion": version.to_string()}, "spec": spec});
            assert_eq!(seen.take(json!({"type": kind, "object": object})), Ok(has_changed));
        }
        assert_eq!((seen.all(), seen.version.as_str()), (vec![&json!(2)], "3"));
        assert_eq!(seen.take(json!({"type": "DELETED", "object": {"metadata": {"uid": "a"}}})), Ok(true));
        assert!(seen.all().is_empty() && seen.take(json!({"type": "ERROR", "object": {}})).is_err());
    }
}
