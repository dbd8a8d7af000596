//! The running kernel's settings and modules.

use std::path::PathBuf;

use crate::{Files, Result, files::failed, process};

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

    pub fn is_loaded(self) -> bool {
        sysctl(self.sign).is_some()
    }

    pub async fn is_available(self) -> bool {
        self.is_loaded() || process::output("modprobe", &["--dry-run", self.name]).await.is_ok()
    }

    pub async fn set_loaded(self, is_loaded: bool) -> Result<()> {
        let arguments: Vec<_> = (!is_loaded).then_some("--remove").into_iter().chain([self.name]).collect();
        process::output("modprobe", &arguments).await.map(drop)
    }
}

/// A setting's name has slashes, since an interface's name may hold a dot.
pub fn sysctl_path(name: &str) -> PathBuf {
    format!("/proc/sys/{name}").into()
}

pub fn sysctl(name: &str) -> Option<String> {
    Some(Files::default().read_text(sysctl_path(name)).ok()??.trim().into())
}

pub fn set_sysctl(name: &str, value: &str) -> Result<()> {
    let path = sysctl_path(name);
    std::fs::write(&path, value).map_err(failed("write", &path))
}

/// Gives each setting the value that the next boot would, if a file in `sysctl.d` has one.
pub async fn load_sysctls(names: impl IntoIterator<Item = &String>) -> Result<()> {
    let prefixes: Vec<_> = names.into_iter().map(|name| format!("--prefix=/{name}")).collect();
    if prefixes.is_empty() {
        return Ok(());
    }
    let arguments: Vec<_> = prefixes.iter().map(String::as_str).collect();
    process::output("/lib/systemd/systemd-sysctl", &arguments).await.map(drop)
}

/// The interfaces on which the kernel itself has learnt an IPv6 default route from a router.
pub fn autoconfigured_interfaces() -> Vec<String> {
    let table = Files::default().read_text("/proc/net/ipv6_route").ok().flatten().unwrap_or_default();
    let interface = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "00", .., flags, name] if u32::from_str_radix(flags, 16).ok()? & RTF_ADDRCONF != 0 => Some(name.to_owned()),
        _ => None,
    };
    table.lines().filter_map(interface).collect()
}

pub fn bridges() -> Vec<String> {
    let files = Files::default();
    let interfaces = files.list("/sys/class/net").unwrap_or_default().into_iter();
    interfaces
        .filter(|it| files.is_folder(it.join("bridge")))
        .filter_map(|it| Some(it.file_name()?.to_str()?.into()))
        .collect()
}

pub fn has_cgroup_v2(files: &Files) -> bool {
    files.exists("/sys/fs/cgroup/cgroup.controllers")
}
