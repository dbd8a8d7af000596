//! Each handover, as a line in the journal and as a Kubernetes Event on the Node.

use std::time::Duration;

use jiff::Timestamp;
use kadm_config::Master;
use kadm_engine::Result;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::shared::Shared;

const TRIES: usize = 60;

pub struct Happening {
    reason: &'static str,
    warning: bool,
    message: String,
    at: Timestamp,
}

impl Happening {
    pub fn new(reason: &'static str, warning: bool, message: String) -> Self {
        Self { reason, warning, message: kadm_config::redact(&message), at: kadm_host::now() }
    }
}

impl Shared {
    pub fn announce(&self, happening: Happening) {
        tracing::info!("{}", happening.message);
        // With the queue full, the journal still has it.
        let _ = self.events.try_send(happening);
    }
}

pub async fn deliver(shared: &Shared, master: &Master, mut queue: mpsc::Receiver<Happening>) {
    let node = &master.node.name;
    while let Some(Happening { reason, warning, message, at }) = queue.recv().await {
        let time = at.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let event = json!({
            "metadata": {"name": format!("kadm-agent.{:x}", at.as_nanosecond())},
            // `kubectl describe node` finds a node's events by its name in the place of a UID.
            "involvedObject": {"kind": "Node", "name": node, "uid": node},
            "reason": reason,
            "message": message,
            "type": if warning { "Warning" } else { "Normal" },
            "source": {"component": "kadm-agent", "host": node},
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        });
        for _ in 0..TRIES {
            let posted = async {
                Result::Ok(shared.api(master)?.post::<Value>("/api/v1/namespaces/default/events", &event).await?)
            };
            match posted.await {
                Err(error) if !error.0.is_conflict => tokio::time::sleep(Duration::from_secs(2)).await,
                _ => break,
            }
        }
    }
}
