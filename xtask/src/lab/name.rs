//! A node's name, which also fixes its addresses.

use std::{fmt, net::Ipv4Addr, str::FromStr};

use anyhow::{Context, Error, Result};

/// `cp1` to `cp9` at 10.77.0.11 to 19, or `w1` to `w20` at 10.77.0.21 to 40.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct NodeName(u8);

impl NodeName {
    /// The short-lived node that imports a release's images for all later ones.
    pub(crate) const TEMPLATE: Self = Self(10);

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        [Self::TEMPLATE].into_iter().chain(Self::control_planes()).chain(Self::workers())
    }

    pub(crate) fn control_planes() -> impl Iterator<Item = Self> {
        (11..=19).map(Self)
    }

    pub(crate) fn workers() -> impl Iterator<Item = Self> {
        (21..=40).map(Self)
    }

    pub(crate) fn is_control_plane(self) -> bool {
        Self::control_planes().any(|cp| cp == self)
    }

    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, 0, self.0)
    }

    pub(crate) fn pod_subnet(self) -> String {
        format!("10.244.{}.0/24", self.0)
    }

    /// It is the same after a power cut, as a real card's is, so the neighbours' ARP caches stay right.
    pub(crate) fn mac_address(self) -> String {
        format!("02:00:0a:4d:00:{:02x}", self.0)
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::TEMPLATE => f.write_str("template"),
            Self(number) if self.is_control_plane() => write!(f, "cp{}", number - 10),
            Self(number) => write!(f, "w{}", number - 20),
        }
    }
}

impl FromStr for NodeName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = Self::all().find(|name| name.to_string() == text);
        name.with_context(|| format!("{text:?} is not a node's name; use cp1 to cp9 or w1 to w20"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_fixes_the_address() {
        for (name, address) in
            [("cp1", "10.77.0.11"), ("cp9", "10.77.0.19"), ("w2", "10.77.0.22"), ("w20", "10.77.0.40")]
        {
            assert_eq!(name.parse::<NodeName>().unwrap().address().to_string(), address);
        }
        for name in ["", "cp0", "cp10", "w", "../w1"] {
            assert!(name.parse::<NodeName>().is_err(), "{name}");
        }
    }
}
