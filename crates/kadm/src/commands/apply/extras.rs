//! What a master's `apply` changes through the API alone: the nodes' labels, and an inventory's add-ons.

use kadm_addons::assets::{self, Asset};
use kadm_config::{documents::NodeLabels, inventory::Machine};
use kadm_discovery::roster;
use kadm_engine::{Result, Run, record::Record};
use serde_json::Value;

use crate::{
    commands::{change::Subject, show::section},
    inventory,
    session::Session,
};

#[derive(Default)]
pub struct Extras {
    labels: Vec<(String, Value)>,
    addons: Vec<Asset>,
    /// The add-ons that would change.
    differing: Vec<String>,
}

impl Extras {
    pub async fn survey(session: &Session, subject: &Subject, new: &Record) -> Result<Self> {
        if new.master().is_none() {
            return Ok(Self::default());
        }
        let (api, mut groups, mut addons) = (&subject.api, new.cluster().kadm.node_labels.clone(), Vec::new());
        if let Some(located) = &session.located {
            let own =
                |machine: &Machine| NodeLabels { labels: machine.labels.clone(), nodes: vec![machine.name.clone()] };
            groups.extend(located.inventory.machines.iter().map(own));
            addons = inventory::addons(&located.inventory)?;
        }
        let differing = assets::differing(&session.run, api, &addons).await.iter().map(ToString::to_string).collect();
        // Until each master has taken the change, its agent gives the former labels again.
        let former = [&subject.stored, subject.record.cluster()].map(|it| it.kadm.node_labels.as_slice()).concat();
        Ok(Self { labels: roster::differing(api, &former, &groups).await?, addons, differing })
    }

    pub fn describe(&self) -> String {
        let labels = self.labels.iter().map(|(node, labels)| {
            let each = labels.as_object().into_iter().flatten();
            let words: Vec<_> = each
                .map(|(key, value)| {
                    value.as_str().map_or(format!("loses {key}"), |value| format!("gets {key}={value}"))
                })
                .collect();
            format!("{node} {}", words.join(", "))
        });
        section("Labels", "", labels) + &section("The inventory's add-ons", "", self.differing.clone())
    }

    pub async fn carry_out(&self, run: &Run, Subject { api, record, .. }: &Subject) -> Result<()> {
        run.apply_to(api, roster::labelling(self.labels.clone())).await?;
        assets::create(run, api, &self.addons, record.node().timeouts.api_call.0).await
    }
}
