//! Follows a list of objects as it changes.

use std::{collections::BTreeMap, convert::Infallible, pin::pin};

use futures::StreamExt;
use kadm_plan::Selection;
use kube::runtime::watcher::{self, Event, watcher};
use serde::de::DeserializeOwned;

use crate::{Api, Error, Result, api::typed};

const PAGE: u32 = 250;

impl Api {
    /// Shows `look` what `essence` keeps of each object, and again whenever that changes, until the watch is lost. So a
    /// long list of large objects that change often costs little.
    pub async fn watch<T: DeserializeOwned, E: PartialEq>(
        &self,
        all: &Selection,
        essence: impl Fn(T) -> E,
        mut look: impl FnMut(Vec<&E>),
    ) -> Result<Infallible> {
        let (label_selector, field_selector) = (all.labels.clone(), all.fields.clone());
        let config =
            watcher::Config { label_selector, field_selector, page_size: Some(PAGE), ..watcher::Config::default() };
        let (mut events, mut kept) = (pin!(watcher(self.objects(all), config)), BTreeMap::new());
        let request = format!("watching each {}", all.kind);
        while let Some(event) = events.next().await {
            let event = event.map_err(|error| match error {
                watcher::Error::InitialListFailed(cause)
                | watcher::Error::WatchStartFailed(cause)
                | watcher::Error::WatchFailed(cause) => self.failure(&request, &cause),
                other => Error::unreachable(self.server(), other.to_string()),
            })?;
            let is_listed = matches!(event, Event::Apply(_));
            let has_changed = match event {
                Event::Init => {
                    kept.clear();
                    false
                }
                Event::InitDone => true,
                Event::Delete(object) => kept.remove(&object.metadata.uid).is_some(),
                Event::InitApply(object) | Event::Apply(object) => {
                    let (uid, new) = (object.metadata.uid.clone(), essence(typed(object)?));
                    let is_new = kept.get(&uid) != Some(&new);
                    kept.insert(uid, new);
                    is_new && is_listed
                }
            };
            if has_changed {
                look(kept.values().collect());
            }
        }
        Err(Error::unreachable(self.server(), "the watch has ended".into()))
    }
}
