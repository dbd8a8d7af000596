//! Images of other etcd releases than the one that every node has.

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};

use super::{host, images, root, state::State};
use crate::{files, process::run};

#[derive(Clone, Copy, Debug)]
pub enum OtherEtcd {
    /// conda-forge's 3.4.16.
    OlderMinor,
    /// The 3.5 of Debian's newer suite.
    NewerPatch,
}

/// The release's version, and the archive of its image.
pub(super) fn image(state: &State, which: OtherEtcd) -> Result<(String, PathBuf)> {
    let (_lock, dir) = (state.lock_cache("etcd")?, state.cache().join(format!("etcd-{which:?}")));
    files::build_once(&dir, |dir| {
        let fetched = dir.join("fetched");
        let bin = match which {
            OtherEtcd::NewerPatch => root::newer_programs(state)?,
            OtherEtcd::OlderMinor => {
                ensure!(host::has("micromamba"), "etcd 3.4 comes from conda-forge; install micromamba");
                let create = ["create", "--yes", "--channel", "conda-forge", "etcd=3.4.16", "--prefix"];
                run(Command::new("micromamba").args(create).arg(&fetched))?;
                fetched.join("bin")
            }
        };
        let version = images::etcd(&state.root(), &bin, &dir.join("etcd"))?;
        files::write(&dir.join("version"), version)?;
        files::remove(&fetched)
    })
    .with_context(|| format!("cannot make the image of another etcd ({which:?})"))?;
    Ok((files::read_text(dir.join("version"))?, dir.join("etcd.tar")))
}
