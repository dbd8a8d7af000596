//! `cargo xtask dist`: the static binary, a tarball and a Debian package, with their checksums.

mod deb;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{digest::sha256, files, process::run, workspace::Workspace};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What a release consists of. All of it lies in one folder.
pub struct Dist {
    pub binary: PathBuf,
    pub tarball: PathBuf,
    pub package: PathBuf,
    pub checksums: PathBuf,
}

/// Lays out what is installed below `/usr` or `/usr/local`.
fn stage(workspace: &Workspace, kadm: &Path, prefix: &Path) -> Result<()> {
    files::copy(kadm, &prefix.join("bin/kadm"))?;
    let share = prefix.join("share");
    for (shell, path) in [
        ("bash", "bash-completion/completions/kadm"),
        ("zsh", "zsh/vendor-completions/_kadm"),
        ("fish", "fish/vendor_completions.d/kadm.fish"),
    ] {
        files::write(&share.join(path), run(Command::new(kadm).args(["completion", shell]))?)?;
    }
    let pages: BTreeMap<String, String> = serde_json::from_str(&run(Command::new(kadm).arg("manual"))?)?;
    pages.iter().try_for_each(|(name, page)| files::write(&share.join("man/man1").join(name), page))?;
    run(Command::new("gzip").args(["--best", "--no-name", "--recursive"]).arg(share.join("man")))?;
    let (root, docs) = (workspace.root(), share.join("doc/kadm"));
    for path in files::entries(&root.join("docs"))
        .into_iter()
        .chain(["README.md", "CHANGELOG.md", "LICENSE"].map(|it| root.join(it)))
    {
        files::copy(&path, &docs.join(path.strip_prefix(root)?))?;
    }
    files::write(&docs.join("copyright"), include_str!("copyright"))?;
    // The modes must not depend on the builder's umask.
    run(Command::new("chmod").args(["--recursive", "u=rwX,go=rX"]).arg(prefix)).map(drop)
}

pub fn build() -> Result<Dist> {
    let workspace = Workspace::read()?;
    let (kadm, dir) = (workspace.build_static_kadm()?, workspace.target().join("dist"));
    let architecture = run(Command::new("dpkg").arg("--print-architecture")).context("a .deb needs dpkg")?;
    let (architecture, staging) = (architecture.trim(), dir.join("staging"));
    let name = format!("kadm-{VERSION}-linux-{architecture}");
    let dist = Dist {
        binary: dir.join("kadm"),
        tarball: dir.join(format!("{name}.tar.gz")),
        package: dir.join(format!("kadm_{VERSION}_{architecture}.deb")),
        checksums: dir.join("SHA256SUMS"),
    };
    files::remove(&dir)?;
    files::copy(&kadm, &dist.binary)?;
    stage(&workspace, &kadm, &staging.join(&name))?;
    let mut tar = Command::new("tar");
    tar.args(["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--file"]);
    run(tar.arg(&dist.tarball).arg("--directory").arg(&staging).arg(&name))?;
    files::rename(&staging.join(&name), &staging.join("usr"))?;
    deb::pack(&staging, architecture, &dist.package)?;
    files::remove(&staging)?;
    let line =
        |path: &PathBuf| Ok(format!("{}  {}\n", sha256(&files::read(path)?), path.strip_prefix(&dir)?.display()));
    let sums = [&dist.binary, &dist.tarball, &dist.package].into_iter().map(line).collect::<Result<String>>()?;
    files::write(&dist.checksums, sums)?;
    Ok(dist)
}
