//! Files that are of use only as a set, such as a certificate and its key.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, lchown},
    path::{Path, PathBuf},
};

use kadm_config::layout::TEMPORARY_PREFIX;
use kadm_plan::{Disk, Mode, Result};

use crate::{Files, error::failed, files::folder_of};

impl Files {
    /// Replaces files of one folder at one moment, also if the power fails. Each keeps its owner.
    pub fn write_together(&self, contents: &[(&str, &[u8], Mode)]) -> Result<()> {
        self.write_together_while(contents, || true)
    }

    /// Each file first becomes a link to its present content, through one link that all share. Turning that one is the
    /// moment. Then each becomes a plain file again. `go_on` is asked before each change that a reader can see.
    fn write_together_while(&self, contents: &[(&str, &[u8], Mode)], mut go_on: impl FnMut() -> bool) -> Result<()> {
        let Some(first) = contents.first().map(|(path, ..)| Path::new(path)) else { return Ok(()) };
        let name = |path: &str| PathBuf::from(Path::new(path).file_name().unwrap_or_default());
        let prefix = format!("{TEMPORARY_PREFIX}{}-", first.file_name().unwrap_or_default().display());
        let own = format!("{prefix}{}", kadm_config::hex(&crate::random::<4>()?));
        let (folder, work) = (folder_of(first), first.with_file_name(&own));
        let (old, new, current) = (work.join("old"), work.join("new"), work.join("current"));

        for (path, content, mode) in contents {
            let (owner, earlier) = (self.owner(path), self.read(path)?);
            let copies = [(&new, Some(*content)), (&work, Some(*content)), (&old, earlier.as_deref())];
            for (copy, content) in copies.into_iter().filter_map(|(at, content)| Some((at.join(name(path)), content?)))
            {
                self.write(&copy, content, *mode)?;
                let real = self.locate(copy);
                lchown(&real, owner.map(|it| it.0), owner.map(|it| it.1)).map_err(failed("write", &real))?;
            }
        }
        self.link(&current, Path::new("old"))?;
        for real in [&work, &old, &new].map(|it| self.locate(it)).iter().filter(|it| it.exists()) {
            fs::set_permissions(real, fs::Permissions::from_mode(0o755)).map_err(failed("write", real))?;
        }
        for (path, ..) in contents.iter().take_while(|_| go_on()) {
            self.link(path, &Path::new(&own).join("current").join(name(path)))?;
        }
        if go_on() {
            self.link(&current, Path::new("new"))?;
        }
        for (path, ..) in contents.iter().take_while(|_| go_on()) {
            self.swap(work.join(name(path)), path)?;
        }
        self.named(folder, &prefix).iter().take_while(|_| go_on()).try_for_each(|path| self.remove(path).map(drop))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pair_matches_wherever_the_writer_stops_and_the_next_one_finishes() {
        let pair = |text: &'static str| {
            [("/pki/a.key", text.as_bytes(), Mode::Private), ("/pki/a.crt", text.as_bytes(), Mode::Public)]
        };
        let mut seen = Vec::new();
        for stop in 0..7 {
            let root = tempfile::tempdir().unwrap();
            let files = Files::under(root.path());
            let read = || ["/pki/a.key", "/pki/a.crt"].map(|path| files.read_text(path).unwrap().unwrap());
            files.write_together(&pair("old")).unwrap();
            let mut left = 0..stop;
            files.write_together_while(&pair("new"), || left.next().is_some()).unwrap();
            let [key, certificate] = read();
            assert_eq!(key, certificate, "after {stop} changes");
            seen.push(key);

            files.write_together(&pair("last")).unwrap();
            assert_eq!(read(), ["last", "last"]);
            assert_eq!(files.list("/pki").unwrap(), ["/pki/a.crt", "/pki/a.key"].map(Path::new));
            assert_eq!(files.locate("/pki/a.key").symlink_metadata().unwrap().permissions().mode(), 0o100600);
        }
        assert_eq!(seen, ["old", "old", "old", "new", "new", "new", "new"]);
    }
}
