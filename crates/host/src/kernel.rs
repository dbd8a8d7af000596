//! Changes to the running kernel's settings and modules.

use kadm_plan::{Result, kernel::sysctl_path};

use crate::{error::failed, process};

pub async fn has_module(name: &str) -> bool {
    process::output("modprobe", &["--dry-run", name]).await.is_ok()
}

pub async fn set_module(name: &str, is_loaded: bool) -> Result<()> {
    let arguments: Vec<_> = (!is_loaded).then_some("--remove").into_iter().chain([name]).collect();
    process::output("modprobe", &arguments).await.map(drop)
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
