//! Calling Cargo on this workspace.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::process::run;

/// The commit of the last release, 0.2.0.
const RELEASE: &str = "fb8ccef";

/// Cargo, in the workspace's root.
pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    // These describe xtask. Build scripts that watch them would run again whenever the caller changed.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            command.env_remove(name);
        }
    }
    command
}

#[derive(Deserialize)]
pub struct Workspace {
    pub packages: Vec<Package>,
    workspace_root: PathBuf,
    target_directory: PathBuf,
}

#[derive(Deserialize)]
pub struct Package {
    pub name: String,
    pub manifest_path: PathBuf,
    pub dependencies: Vec<Dependency>,
}

#[derive(Deserialize)]
pub struct Dependency {
    pub name: String,
    /// `dev` or `build`, or none for what the crate itself uses.
    pub kind: Option<String>,
}

#[derive(Deserialize)]
pub struct Named {
    pub name: String,
}

#[derive(Deserialize)]
struct Artifact {
    target: Named,
    executable: PathBuf,
}

impl Workspace {
    pub fn read() -> Result<Self> {
        let metadata = run(cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
        serde_json::from_str(&metadata).context("cannot parse the output of `cargo metadata`")
    }

    pub fn root(&self) -> &Path {
        &self.workspace_root
    }

    pub fn target(&self) -> &Path {
        &self.target_directory
    }

    /// Where the logs of the run called `name` are saved.
    pub fn logs_dir(&self, name: &str) -> PathBuf {
        self.target_directory.join("lab-logs").join(name)
    }

    /// Builds kadm for debugging, and gives the binary.
    pub fn build_kadm(&self) -> Result<PathBuf> {
        self.build("build", &[])
    }

    /// The source of the last release, from this repository's history.
    pub fn last_release(&self) -> Result<Self> {
        let (root, archive) = (self.target_directory.join(RELEASE), self.target_directory.join("release.tar"));
        std::fs::create_dir_all(&root)?;
        run(Command::new("git").current_dir(self.root()).args(["archive", RELEASE, "--output"]).arg(&archive))?;
        run(Command::new("tar").current_dir(&root).arg("-xf").arg(archive))?;
        Ok(Self { packages: Vec::new(), target_directory: root.join("target"), workspace_root: root })
    }

    /// Builds the binary that is shipped. Only the last link differs from an ordinary release build.
    pub fn build_static_kadm(&self) -> Result<PathBuf> {
        let hosts = format!("-Clink-arg={}", self.workspace_root.join("xtask/src/dist/hosts.c").display());
        // Every relocation is read at the start, and stays in the agent's memory.
        let packed = "-Clink-arg=-Wl,-z,pack-relative-relocs";
        self.build(
            "rustc",
            &["--release", "--locked", "--bin=kadm", "--", "-Ctarget-feature=+crt-static", &hosts, packed],
        )
    }

    fn build(&self, verb: &str, more: &[&str]) -> Result<PathBuf> {
        let arguments = [verb, "--quiet", "--package=kadm", "--message-format=json-render-diagnostics"];
        let mut cargo = cargo();
        // The last release lies below this workspace, and must take no setting from its `.cargo/config.toml`.
        if self.root().ends_with(RELEASE) {
            cargo.current_dir("/").env_remove("AWS_LC_SYS_NO_JITTER_ENTROPY");
        }
        let messages = run(cargo
            .env("CARGO_TARGET_DIR", self.target())
            .args(arguments)
            .arg("--manifest-path")
            .arg(self.root().join("Cargo.toml"))
            .args(more)
            .stderr(Stdio::inherit()))
        .context("cannot build kadm")?;
        let mut artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
        let kadm = artifacts.find(|artifact| artifact.target.name == "kadm");
        Ok(kadm.context("the package kadm built no binary called kadm")?.executable)
    }
}
