//! Whole folders.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, chown},
    path::Path,
};

use kadm_config::layout::TEMPORARY_PREFIX;
use kadm_plan::Result;

use crate::{
    Files,
    error::failed,
    files::{folder_of, sync},
};

impl Files {
    /// Waits for the lock on the file `lock`, and holds it while it copies. The copy appears whole, or not at all.
    pub fn copy_tree_once_unlocked(&self, from: &str, to: &str, lock: &str) -> Result<()> {
        let (from, to) = (self.locate(from), self.locate(to));
        let copy = || {
            let guard = File::open(self.locate(lock))?;
            guard.lock()?;
            let draft = tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempdir_in(folder_of(&to))?;
            copy_durably(&from, &draft.path().join("copy"))?;
            fs::rename(draft.path().join("copy"), &to)?;
            sync(folder_of(&to))
        };
        copy().map_err(failed("copy", &from))
    }
}

fn copy_durably(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = from.metadata()?;
    if metadata.is_dir() {
        fs::create_dir(to)?;
        fs::set_permissions(to, metadata.permissions())?;
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            match copy_durably(&entry.path(), &to.join(entry.file_name())) {
                // Its owner may still be clearing its temporary files away.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                outcome => outcome?,
            }
        }
    } else {
        fs::copy(from, to)?;
    }
    chown(to, Some(metadata.uid()), Some(metadata.gid()))?;
    sync(to)
}
