//! The cloud provider. Kubernetes has none built in any more, so each is an external one, which gets its file.

use serde_json::Value;

use super::{Reader, format::CloudProvider};
use crate::{SecretText, layout::CLOUD_CONFIG};

impl Reader {
    pub(super) fn cloud(&mut self, given: &CloudProvider) {
        let harvester = given.harvester.as_ref().and_then(|it| it["cloudConfig"].as_str());
        let contents = [
            given.custom.as_ref().map(|text| text.0.clone()),
            given.aws.as_ref().map(|it| ini(it, |key| key.replace('-', ""))),
            given.azure.as_ref().map(|it| format!("{it:#}\n")),
            given.openstack.as_ref().or(given.vsphere.as_ref()).map(|it| ini(it, str::to_owned)),
            harvester.map(str::to_owned),
        ];
        let content = contents.into_iter().flatten().next();
        let Some(name) = given.name.as_ref().filter(|name| !name.eq_ignore_ascii_case("none")) else {
            return content.iter().for_each(|_| self.error("cloud_provider", "a cloud's settings need its `name`"));
        };
        if !name.starts_with("external") {
            let message = format!(
                "Kubernetes has removed its own {name} provider, so the nodes wait for an external one; list that \
                 cloud's controller manager in addons_include"
            );
            self.warn("cloud_provider.name", message);
        }
        self.shared.kubelet_flags.or_insert("cloud-provider", "external");
        self.shared.cluster.controller_manager.extra_args.or_insert("cloud-provider", "external");
        self.shared.node_files.extend(content.map(|content| (CLOUD_CONFIG.into(), SecretText(content))));
    }
}

/// The gcfg form of sections such as `load_balancer`. A section of maps has one subsection for each.
fn ini(sections: &Value, spell: fn(&str) -> String) -> String {
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
    let word = |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "");
    let block = |heading: String, keys: &Value| {
        let scalars = keys.as_object().into_iter().flatten().filter(|(_, value)| !value.is_object());
        let line = |(key, value): (&String, &Value)| {
            format!("{} = {}\n", word(&spell(key)), value.as_str().map_or_else(|| value.to_string(), quoted))
        };
        let lines: String = scalars.map(line).collect();
        if lines.is_empty() { lines } else { format!("[{heading}]\n{lines}") }
    };
    let mut text = String::new();
    for (name, section) in sections.as_object().into_iter().flatten() {
        text += &block(word(name), section);
        for (inner, keys) in section.as_object().into_iter().flatten() {
            text += &block(format!("{} {}", word(name), quoted(inner)), keys);
        }
    }
    text
}
