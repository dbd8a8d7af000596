//! A node's files, in memory.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use jiff::Timestamp;
use kadm_plan::{Disk, Entry, Location, Result};

type File = (Entry, Arc<[u8]>);

#[derive(Clone, Default)]
pub struct Memory(pub BTreeMap<PathBuf, File>);

impl Memory {
    pub fn put(&mut self, path: impl AsRef<Path>, entry: Entry, content: &[u8]) {
        for folder in path.as_ref().ancestors().skip(1) {
            self.0.entry(folder.into()).or_insert((Entry { is_folder: true, ..Entry::default() }, Arc::default()));
        }
        self.0.insert(path.as_ref().into(), (entry, content.into()));
    }

    pub fn write(&mut self, path: impl AsRef<Path>, content: impl AsRef<[u8]>, now: Timestamp) {
        self.put(path, Entry { is_file: true, changed: Some(now), ..Entry::default() }, content.as_ref());
    }

    /// Removes a tree, and gives what was in it by its paths below the top.
    pub fn take(&mut self, top: impl AsRef<Path>) -> Vec<(PathBuf, File)> {
        self.0
            .extract_if(.., |path, _| path.starts_with(&top))
            .map(|(path, it)| (path.strip_prefix(&top).unwrap().into(), it))
            .collect()
    }

    pub fn swap(&mut self, first: &str, second: &str) {
        for (top, tree) in [(second, self.take(first)), (first, self.take(second))] {
            tree.into_iter().for_each(|(path, (entry, content))| self.put(Path::new(top).join(path), entry, &content));
        }
    }
}

impl Disk for Memory {
    fn entry(&self, path: impl AsRef<Path>) -> Option<Entry> {
        Some(self.0.get(path.as_ref())?.0.clone())
    }

    fn read(&self, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
        match self.0.get(path.as_ref()) {
            Some((Entry { link: Some(target), .. }, _)) => self.read(target),
            found => Ok(found.map(|(_, content)| content.to_vec())),
        }
    }

    fn list(&self, folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let below = self
            .0
            .range(folder.as_ref().to_path_buf()..)
            .map(|(path, _)| path)
            .take_while(|path| path.starts_with(&folder));
        Ok(below.filter(|path| path.parent() == Some(folder.as_ref())).cloned().collect())
    }

    fn location(&self, path: impl AsRef<Path>) -> Location {
        Location { real: path.as_ref().into(), is_roots_alone: true, ..Location::default() }
    }
}
