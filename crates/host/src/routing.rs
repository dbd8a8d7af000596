//! kadm's own routes and firewall rules, through `ip` and `iptables`.

use std::{collections::BTreeMap, fmt, net::IpAddr};

use ipnet::IpNet;

use crate::{Result, process::output};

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

/// What the pods of one range need from a node's firewall.
#[derive(Clone, Copy, Debug)]
pub enum Rule {
    /// Traffic that leaves the pods' range takes the node's address, since nothing outside has a route back.
    Masquerade(IpNet),
    /// Docker, among others, makes dropping the default for forwarded packets.
    ForwardFrom(IpNet),
    ForwardTo(IpNet),
}

impl Rule {
    pub fn all(pods: IpNet) -> [Self; 3] {
        [Self::Masquerade(pods), Self::ForwardFrom(pods), Self::ForwardTo(pods)]
    }

    async fn run(self, verb: &str) -> Result<()> {
        let (Self::Masquerade(pods) | Self::ForwardFrom(pods) | Self::ForwardTo(pods)) = self;
        let table = if matches!(self, Self::Masquerade(_)) { "nat" } else { "filter" };
        let line = format!("--wait 10 --table {table} {verb} {self} -m comment --comment kadm");
        let program = if pods.addr().is_ipv4() { "iptables" } else { "ip6tables" };
        output(program, &line.split(' ').collect::<Vec<_>>()).await.map(drop)
    }

    pub async fn exists(self) -> bool {
        self.run("--check").await.is_ok()
    }

    pub async fn set(self, is_wanted: bool) -> Result<()> {
        self.run(if is_wanted { "--append" } else { "--delete" }).await
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Masquerade(pods) => write!(f, "POSTROUTING -s {pods} ! -d {pods} -j MASQUERADE"),
            Self::ForwardFrom(pods) => write!(f, "FORWARD -s {pods} -j ACCEPT"),
            Self::ForwardTo(pods) => write!(f, "FORWARD -d {pods} -j ACCEPT"),
        }
    }
}
