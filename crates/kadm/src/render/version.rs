//! `version`.

use kadm_commands::{Persona, settings};
use kadm_config::release::{RELEASES, Release};
use kadm_plan::Result;
use serde_json::json;

use crate::console::Console;

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub async fn print(console: &Console, persona: Persona, is_short: bool) -> Result<()> {
    let platform = format!("linux/{}", std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64"));
    let (short, line, object) = if persona == Persona::Kubeadm {
        // Automation takes kubeadm's version for the Kubernetes version that it will install.
        let version = settings::likely_version().await;
        let minor = version.minor.to_string();
        let line = format!(
            "kubeadm version: &version.Info{{Major:\"1\", Minor:\"{minor}\", GitVersion:\"{version}\", Compiler:\"kadm {VERSION}\", Platform:\"{platform}\"}}"
        );
        let info = json!({"major": "1", "minor": minor, "gitVersion": version, "compiler": format!("kadm {VERSION}"), "platform": platform});
        (version.to_string(), line, json!({"clientVersion": info}))
    } else {
        let (oldest, newest) = (Release::oldest().minor, Release::newest().minor);
        let releases: Vec<_> = RELEASES
            .iter()
            .map(|release| json!({"release": format!("1.{}", release.minor), "tested": release.tested}))
            .collect();
        let line = format!("kadm {VERSION} ({platform}), for Kubernetes 1.{oldest} to 1.{newest}");
        (VERSION.into(), line, json!({"version": VERSION, "platform": platform, "kubernetes": releases}))
    };
    if is_short {
        console.print(&format!("{short}\n"));
        return Ok(());
    }
    console.objects(&[object], || line + "\n")
}
