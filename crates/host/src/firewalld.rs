//! What firewalld lets in, through `firewall-cmd`.

use std::{collections::BTreeSet, ops::RangeInclusive};

use kadm_plan::{Result, network::Zone, systemd::State};

use crate::{process, systemd};

/// `firewall-cmd` takes ten seconds to say that it is not.
pub async fn is_active() -> bool {
    systemd::unit("firewalld.service").await.is_ok_and(|unit| unit.state == State::Running)
}

async fn ask(question: &str) -> Result<String> {
    process::output("firewall-cmd", &[question]).await
}

/// The words after each `key:` in what `--info-zone` and `--info-service` print.
fn words<'a>(text: &'a str, key: &str) -> impl Iterator<Item = &'a str> {
    text.lines()
        .filter_map(move |line| line.trim().strip_prefix(key)?.strip_prefix(':'))
        .flat_map(str::split_whitespace)
}

fn open_ports(text: &str) -> Vec<RangeInclusive<u16>> {
    let range = |word: &str| {
        let ports = word.strip_suffix("/tcp")?;
        let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    let is_all = words(text, "target").any(|it| it == "ACCEPT") || words(text, "protocols").any(|it| it == "tcp");
    words(text, "ports").filter_map(range).chain(is_all.then_some(0..=u16::MAX)).collect()
}

/// The zone that judges what comes in through `interface`.
pub async fn zone(interface: Option<&str>) -> Result<Zone> {
    let active = ask("--get-active-zones").await?;
    let own = interface.and_then(|interface| zone_of(&active, interface));
    let name = match own {
        Some(name) => name.to_owned(),
        None => ask("--get-default-zone").await?.trim().to_owned(),
    };
    let settings = ask(&format!("--info-zone={name}")).await?;
    let (mut open, mut asked) = (open_ports(&settings), BTreeSet::new());
    let mut services: Vec<_> = words(&settings, "services").map(str::to_owned).collect();
    while let Some(service) = services.pop() {
        if asked.insert(service.clone()) {
            let text = ask(&format!("--info-service={service}")).await?;
            open.extend(open_ports(&text));
            services.extend(words(&text, "includes").map(str::to_owned));
        }
    }
    let has_rich_rules = settings.lines().any(|line| line.trim().starts_with("rule "));
    Ok(Zone { name, open, sources: words(&active, "sources").map(str::to_owned).collect(), has_rich_rules })
}

/// `--get-active-zones` prints each zone's name, and indents what is bound to it.
fn zone_of<'a>(active: &'a str, interface: &str) -> Option<&'a str> {
    let mut zone = None;
    for line in active.lines() {
        if !line.starts_with(' ') {
            zone = line.split(' ').next();
        } else if words(line, "interfaces").any(|it| it == interface) {
            return zone;
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tcp_ports_and_an_accepting_target_are_open() {
        let zone =
            "public (default)\n  target: default\n  ports: 6443/tcp 8472/udp 2379-2380/tcp\n  source-ports: 1/tcp\n";
        assert_eq!(open_ports(zone), [6443..=6443, 2379..=2380]);
        assert_eq!(open_ports("trusted\n  target: ACCEPT\n  ports: \n"), [0..=u16::MAX]);
        let active = "public (default)\n  interfaces: eth0\ninternal\n  interfaces: eth1 eth2\n";
        assert_eq!(["eth0", "eth2", "eth3"].map(|it| zone_of(active, it)), [Some("public"), Some("internal"), None]);
    }
}
