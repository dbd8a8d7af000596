//! `version` and `completion`.

use clap_complete::Shell;
use kadm_config::release::{RELEASES, Release};
use kadm_engine::{Error, Result};
use serde_json::json;

use crate::{
    cli::{self, Persona},
    session::Session,
    settings,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub async fn run(session: &Session) -> Result<()> {
    let platform = format!("linux/{}", std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64"));
    let (short, line, object) = if session.args.persona == Persona::Kubeadm {
        // Automation takes kubeadm's version for the Kubernetes version that it will install.
        let version = kadm_host::facts::kubelet_version().await.unwrap_or_else(settings::fallback_version);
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
    if session.args.text("output") == Some("short") {
        session.console.print(&format!("{short}\n"));
        return Ok(());
    }
    session.console.objects(&session.args, &[object], || line + "\n")
}

pub fn completion(session: &Session) -> Result<()> {
    let shell: Shell = session.args.required("shell")?.parse().map_err(Error::input)?;
    let (persona, mut script) = (session.args.persona, Vec::new());
    clap_complete::generate(shell, &mut cli::command(persona), persona.name(), &mut script);
    session.console.print(&String::from_utf8_lossy(&script));
    Ok(())
}
