//! The running kernel's settings and modules, as its files show them.

use std::path::PathBuf;

use crate::Disk;

/// A route that a router advertisement has made.
const RTF_ADDRCONF: u32 = 0x4_0000;

/// A module, with a setting that exists once the kernel has it. One that is built in has no other sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Module {
    pub name: &'static str,
    sign: &'static str,
}

impl Module {
    pub const BRIDGE_NETFILTER: Self = Self { name: "br_netfilter", sign: "net/bridge/bridge-nf-call-iptables" };
    pub const CONNTRACK: Self = Self { name: "nf_conntrack", sign: "net/netfilter/nf_conntrack_max" };
    pub const ALL: [Self; 2] = [Self::BRIDGE_NETFILTER, Self::CONNTRACK];

    pub fn sign(self) -> PathBuf {
        sysctl_path(self.sign)
    }

    pub fn is_loaded(self, disk: &impl Disk) -> bool {
        disk.exists(self.sign())
    }
}

/// A setting's name has slashes, since an interface's name may hold a dot.
pub fn sysctl_path(name: &str) -> PathBuf {
    format!("/proc/sys/{name}").into()
}

pub fn sysctl(disk: &impl Disk, name: &str) -> Option<String> {
    Some(disk.read_text(sysctl_path(name)).ok()??.trim().into())
}

/// The interfaces on which the kernel itself has learnt an IPv6 default route from a router.
pub fn autoconfigured_interfaces(disk: &impl Disk) -> Vec<String> {
    let table = disk.text_or_empty("/proc/net/ipv6_route");
    let interface = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "00", .., flags, name] if u32::from_str_radix(flags, 16).ok()? & RTF_ADDRCONF != 0 => Some(name.to_owned()),
        _ => None,
    };
    table.lines().filter_map(interface).collect()
}

pub fn bridges(disk: &impl Disk) -> Vec<String> {
    let interfaces = disk.list("/sys/class/net").unwrap_or_default().into_iter();
    interfaces
        .filter(|it| disk.is_folder(it.join("bridge")))
        .filter_map(|it| Some(it.file_name()?.to_str()?.into()))
        .collect()
}
