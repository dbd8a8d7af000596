//! kadm's own routes and firewall rules, through `ip` and `iptables`.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;

use kadm_plan::{Result, network::Rule};

use crate::process::output;

/// Marks the routes as kadm's, so that no other is ever removed. iproute2 has no name for this number.
const PROTOCOL: &str = "107";

/// Each of kadm's routes, with its gateway.
pub async fn routes() -> Result<BTreeMap<IpNet, IpAddr>> {
    let mut listed = output("ip", &["-4", "route", "show", "proto", PROTOCOL]).await?;
    // A kernel may have no IPv6.
    listed += &output("ip", &["-6", "route", "show", "proto", PROTOCOL]).await.unwrap_or_default();
    let route = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [range, "via", gateway, ..] => Some((range.parse().ok()?, gateway.parse().ok()?)),
        _ => None,
    };
    Ok(listed.lines().filter_map(route).collect())
}

/// Sets the route to `range`, or without a gateway removes it.
pub async fn set_route(range: IpNet, gateway: Option<IpAddr>) -> Result<()> {
    let range = range.to_string();
    match gateway {
        Some(gateway) => {
            output("ip", &["route", "replace", &range, "via", &gateway.to_string(), "proto", PROTOCOL]).await
        }
        None => output("ip", &["route", "delete", &range, "proto", PROTOCOL]).await,
    }
    .map(drop)
}

pub async fn remove_interface(name: &str) -> Result<()> {
    output("ip", &["link", "delete", name]).await.map(drop)
}

async fn iptables(rule: Rule, verb: &str) -> Result<()> {
    let (Rule::Masquerade(pods) | Rule::ForwardFrom(pods) | Rule::ForwardTo(pods)) = rule;
    let table = if matches!(rule, Rule::Masquerade(_)) { "nat" } else { "filter" };
    let line = format!("--wait 10 --table {table} {verb} {rule} -m comment --comment kadm");
    output(if pods.addr().is_ipv4() { "iptables" } else { "ip6tables" }, &line.split(' ').collect::<Vec<_>>())
        .await
        .map(drop)
}

pub async fn has_rule(rule: Rule) -> bool {
    iptables(rule, "--check").await.is_ok()
}

pub async fn set_rule(rule: Rule, is_wanted: bool) -> Result<()> {
    iptables(rule, if is_wanted { "--append" } else { "--delete" }).await
}
