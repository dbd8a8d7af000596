//! The agent's status in Prometheus' text format.

use kadm_plan::agent::{ComponentStatus, Server, Status};
use kadm_state::expiry::{self, Expiry};

use crate::shared::Shared;

fn family(name: &str, help: &str, samples: impl IntoIterator<Item = (String, u64)>) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let samples: String = samples.into_iter().map(|(labels, value)| format!("{name}{labels} {value}\n")).collect();
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{samples}")
}

pub fn render(status: &Status) -> String {
    let each = |value: fn(&ComponentStatus) -> u64| {
        status.components.iter().map(move |status| (format!("{{component=\"{}\"}}", status.component), value(status)))
    };
    let serving = status.components.iter().flat_map(|status| {
        let sample = |server| {
            (format!("{{component=\"{}\",server=\"{server}\"}}", status.component), u64::from(status.serving == server))
        };
        [Server::Primary, Server::Standby].map(sample)
    });
    [
        family("kadm_agent_info", "The agent's version.", [(format!("{{version=\"{}\"}}", status.version), 1)]),
        family("kadm_agent_paused", "Whether the agent is paused.", [(String::new(), status.paused.into())]),
        family(
            "kadm_proxy_master_healthy",
            "Whether the local proxy finds a control-plane node healthy.",
            status.endpoints.iter().map(|it| (format!("{{address=\"{}\"}}", it.address), it.healthy.into())),
        ),
        family("kadm_serving", "Whether the primary, or the standby, serves.", serving),
        family("kadm_handovers_total", "How often the standby has taken over.", each(|status| status.handovers)),
        family("kadm_known_good", "Whether a standby could be started.", each(|status| status.has_known_good.into())),
        family(
            "kadm_spec_unproven",
            "Whether the running spec is not yet the known-good one.",
            each(|status| status.unproven.is_some().into()),
        ),
    ]
    .concat()
}

pub fn certificates(shared: &Shared) -> String {
    let Some(control_plane) = &shared.control_plane else { return String::new() };
    let all: Vec<_> = expiry::each(&shared.run.machine.files, control_plane)
        .into_iter()
        .flatten()
        .filter(|it| it.ends.is_some())
        .collect();
    let each = |value: fn(&Expiry) -> u64| all.iter().map(move |it| (format!("{{name=\"{}\"}}", it.name), value(it)));
    let ends = each(|it| it.ends.map_or(0, |end| end.as_second().unsigned_abs()));
    let warnings = each(|it| it.warning(true, kadm_host::now()).is_some().into());
    family("kadm_certificate_expiry_timestamp_seconds", "When the certificate ends.", ends)
        + &family(
            "kadm_certificate_needs_attention",
            "Whether the agent cannot renew it, and its end is near.",
            warnings,
        )
}
