//! Files, written atomically and durably, under an optional root.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use jiff::Timestamp;
use kadm_config::{layout::TEMPORARY_PREFIX, yaml::MAX_BYTES};
use kadm_plan::{Disk, Entry, Error, Location, Mode, Result};
use rustix::fs::{CWD, RenameFlags};

use crate::error::failed;

/// A node's files, named by the paths that the node itself uses.
#[derive(Clone, Debug, Default)]
pub struct Files {
    root: Option<PathBuf>,
    /// What a dry run would have written or removed, so that later steps see the work of earlier ones.
    pretended: Arc<Mutex<BTreeMap<PathBuf, Option<Vec<u8>>>>>,
}

fn absent_as_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub(crate) fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// Makes a folder and its parents, each durably.
pub(crate) fn make_folder(folder: &Path, mode: u32) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    make_folder(folder_of(folder), 0o755)?;
    DirBuilder::new().recursive(true).mode(mode).create(folder)?;
    sync(folder_of(folder))
}

impl Files {
    /// The files below `root`, as if it were `/`.
    pub fn under(root: impl Into<PathBuf>) -> Self {
        Self { root: Some(root.into()), ..Self::default() }
    }

    /// Whether these are the running machine's own files.
    pub fn is_live(&self) -> bool {
        self.root.is_none()
    }

    /// Where `path` really is.
    pub fn locate(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.root.as_ref().map_or_else(|| path.into(), |root| root.join(path.strip_prefix("/").unwrap_or(path)))
    }

    /// The same files, on which a pretence is seen by nobody else.
    pub fn scratch(&self) -> Self {
        let pretended = self.pretended.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Self { root: self.root.clone(), pretended: Arc::new(Mutex::new(pretended)) }
    }

    pub fn pretend(&self, path: impl AsRef<Path>, content: Option<Vec<u8>>) {
        self.pretended.lock().unwrap_or_else(PoisonError::into_inner).insert(path.as_ref().into(), content);
    }

    /// Has what was pretended in two places change places.
    pub fn pretend_swap(&self, first: &str, second: &str) {
        let moved = |path: &Path, from: &str, to: &str| Some(Path::new(to).join(path.strip_prefix(from).ok()?));
        let mut pretended = self.pretended.lock().unwrap_or_else(PoisonError::into_inner);
        *pretended = std::mem::take(&mut *pretended)
            .into_iter()
            .map(|(path, it)| (moved(&path, first, second).or(moved(&path, second, first)).unwrap_or(path), it))
            .collect();
    }

    fn pretence(&self, path: &Path) -> Option<Option<Vec<u8>>> {
        self.pretended.lock().unwrap_or_else(PoisonError::into_inner).get(path).cloned()
    }

    /// The same as [`Disk::read`], for a file of any size.
    pub fn read_whole(&self, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
        self.read_up_to(path.as_ref(), u64::MAX)
    }

    fn read_up_to(&self, path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
        if let Some(content) = self.pretence(path) {
            return Ok(content);
        }
        let path = self.locate(path);
        let mut content = Vec::new();
        match File::open(&path).and_then(|file| file.take(limit).read_to_end(&mut content)) {
            Ok(_) => Ok(Some(content)),
            // A link to nowhere may point into a disk that is not mounted yet.
            Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => Ok(None),
            Err(error) => Err(failed("read", &path)(error)),
        }
    }

    /// Whether two files of any size hold the same, or are both absent.
    pub fn are_same(&self, first: &str, second: &str) -> Result<bool> {
        const PIECE: u64 = 128 << 10;
        let sizes = [self.size(first), self.size(second)];
        let Some(size) = sizes[0].filter(|_| sizes[0] == sizes[1]) else { return Ok(sizes == [None, None]) };
        let mut readers = [(first, self.open(first)?, Vec::new()), (second, self.open(second)?, Vec::new())];
        for _ in 0..size.div_ceil(PIECE) {
            for (path, file, piece) in &mut readers {
                piece.clear();
                file.take(PIECE).read_to_end(piece).map_err(failed("read", &self.locate(path)))?;
            }
            if readers[0].2 != readers[1].2 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The last `limit` bytes of a file, as text.
    pub fn tail(&self, path: impl AsRef<Path>, limit: u64) -> Result<String> {
        let path = self.locate(path);
        let mut content = Vec::new();
        let read = File::open(&path).and_then(|mut file| {
            let start = file.metadata()?.len().saturating_sub(limit);
            io::Seek::seek(&mut file, io::SeekFrom::Start(start))?;
            file.take(limit).read_to_end(&mut content)
        });
        read.map(|_| String::from_utf8_lossy(&content).into_owned()).map_err(failed("read", &path))
    }

    pub fn make_private_folder(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = self.locate(folder);
        make_folder(&folder, 0o700).map_err(failed("create", &folder))
    }

    pub fn write(&self, path: impl AsRef<Path>, content: &[u8], mode: Mode) -> Result<()> {
        let path = self.locate(path);
        let folder = folder_of(&path);
        let write = || {
            make_folder(folder, 0o755)?;
            let mut file = tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempfile_in(folder)?;
            file.as_file().set_permissions(Permissions::from_mode(mode as u32))?;
            // Linux caches a file in pieces as large as its writes, and a program maps all of each piece that it
            // touches.
            content.chunks(64 << 10).try_for_each(|piece| file.write_all(piece))?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            sync(folder)
        };
        write().map_err(failed("write", &path))
    }

    /// Adds whole lines in place, so that the file keeps its owner, its mode and its security label.
    pub fn append(&self, path: impl AsRef<Path>, lines: &str) -> Result<()> {
        let is_mid_line = self.read(&path)?.is_some_and(|old| old.last().is_some_and(|last| *last != b'\n'));
        let path = self.locate(path);
        let append = || {
            let mut file = File::options().append(true).create(true).open(&path)?;
            file.write_all([if is_mid_line { "\n" } else { "" }, lines].concat().as_bytes())?;
            file.sync_all()
        };
        append().map_err(failed("write", &path))
    }

    /// Has whoever watches a file look at it again.
    pub fn touch(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = self.locate(path);
        File::open(&path)
            .and_then(|file| file.set_modified(std::time::SystemTime::now()))
            .map_err(failed("touch", &path))
    }

    /// Changes the owner of a file, or of a folder with all in it. The top goes last, so it shows that all is done.
    pub fn give(&self, path: impl AsRef<Path>, user: u32, group: u32, mode: Option<u32>) -> Result<()> {
        let real = self.locate(&path);
        if real.is_dir() {
            for inner in self.list(&path)?.into_iter().filter(|inner| !self.locate(inner).is_symlink()) {
                self.give(inner, user, group, None)?;
            }
        }
        mode.map_or(Ok(()), |mode| fs::set_permissions(&real, Permissions::from_mode(mode)))
            .and_then(|()| std::os::unix::fs::chown(&real, Some(user), Some(group)))
            .map_err(failed("change the owner of", &real))
    }

    /// Points `path` at `target`, replacing what is there in one step.
    pub fn link(&self, path: impl AsRef<Path>, target: &Path) -> Result<()> {
        let path = self.locate(path);
        let folder = folder_of(&path);
        let link = || {
            make_folder(folder, 0o755)?;
            let made = tempfile::Builder::new()
                .prefix(TEMPORARY_PREFIX)
                .make_in(folder, |at| std::os::unix::fs::symlink(target, at))?;
            made.persist(&path)?;
            sync(folder)
        };
        link().map_err(failed("link", &path))
    }

    /// Removes a file, or a folder with all in it, and gives the mount points that it left alone.
    pub fn remove(&self, path: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let path = self.locate(path);
        let Some(metadata) = absent_as_none(path.symlink_metadata()).map_err(failed("remove", &path))? else {
            return Ok(Vec::new());
        };
        let folder = folder_of(&path).canonicalize().map_err(failed("remove", &path))?;
        let mounts = if metadata.is_dir() { crate::mounts::all()? } else { Vec::new() };
        let mut kept = Vec::new();
        remove_tree(&folder.join(path.file_name().unwrap_or_default()), &mounts, &mut kept)?;
        sync(&folder).map_err(failed("remove", &path))?;
        Ok(kept)
    }

    /// Exchanges two paths in one step. When the second does not exist, the first just takes its name.
    pub fn swap(&self, first: impl AsRef<Path>, second: impl AsRef<Path>) -> Result<()> {
        let flags = if self.exists(&second) { RenameFlags::EXCHANGE } else { RenameFlags::empty() };
        let (first, second) = (self.locate(first), self.locate(second));
        let moved = rustix::fs::renameat_with(CWD, &first, CWD, &second, flags).map_err(io::Error::from);
        moved
            .and_then(|()| sync(folder_of(&first)))
            .and_then(|()| sync(folder_of(&second)))
            .map_err(failed("move", &first))
    }
}

impl Disk for Files {
    fn entry(&self, path: impl AsRef<Path>) -> Option<Entry> {
        if let Some(content) = self.pretence(path.as_ref()) {
            return content.map(|it| Entry {
                is_file: true,
                changed: Some(crate::now()),
                size: it.len() as u64,
                ..Entry::default()
            });
        }
        let path = self.locate(path);
        let link = path.symlink_metadata().ok()?.is_symlink().then(|| fs::read_link(&path).ok()).flatten();
        let Ok(it) = path.metadata() else { return Some(Entry { link, ..Entry::default() }) };
        let changed = i32::try_from(it.ctime_nsec()).ok().and_then(|rest| Timestamp::new(it.ctime(), rest).ok());
        Some(Entry {
            is_public: it.mode() & 0o004 != 0,
            is_file: it.is_file(),
            is_folder: it.is_dir(),
            link,
            changed,
            owner: Some((it.uid(), it.gid())),
            size: it.len(),
        })
    }

    fn read(&self, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
        match self.read_up_to(path.as_ref(), MAX_BYTES as u64 + 1)? {
            Some(huge) if huge.len() > MAX_BYTES => {
                Err(Error::input(format!("{}: the file is over the limit of 16 MiB", self.locate(path).display())))
            }
            content => Ok(content),
        }
    }

    fn list(&self, folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let real = self.locate(&folder);
        let entries = absent_as_none(fs::read_dir(&real)).map_err(failed("list", &real))?.into_iter().flatten();
        let paths = entries.map(|entry| Ok(folder.as_ref().join(entry?.file_name())));
        let mut paths = paths.collect::<io::Result<Vec<_>>>().map_err(failed("list", &real))?;
        paths.sort();
        Ok(paths)
    }

    fn location(&self, path: impl AsRef<Path>) -> Location {
        let is_safe =
            |it: fs::Metadata| it.uid() == 0 && it.mode() & 0o002 == 0 && (it.gid() == 0 || it.mode() & 0o020 == 0);
        let path = self.locate(path);
        let (real, disk) =
            (path.canonicalize().ok(), path.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok()));
        Location {
            is_roots_alone: real
                .as_ref()
                .is_some_and(|real| real.ancestors().all(|part| part.metadata().is_ok_and(is_safe))),
            is_read_only: disk.as_ref().is_some_and(|disk| disk.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY)),
            space: disk
                .map(|disk| (disk.f_bavail.saturating_mul(disk.f_frsize), disk.f_blocks.saturating_mul(disk.f_frsize))),
            real: real.unwrap_or(path),
        }
    }
}

fn remove_tree(path: &Path, mounts: &[PathBuf], kept: &mut Vec<PathBuf>) -> Result<()> {
    if mounts.iter().any(|mount| mount == path) {
        kept.push(path.into());
        return Ok(());
    }
    if path.is_symlink() || !path.is_dir() {
        return absent_as_none(fs::remove_file(path)).map(drop).map_err(failed("remove", path));
    }
    let kept_before = kept.len();
    for entry in fs::read_dir(path).map_err(failed("list", path))? {
        remove_tree(&entry.map_err(failed("list", path))?.path(), mounts, kept)?;
    }
    if kept.len() == kept_before { fs::remove_dir(path).map_err(failed("remove", path)) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_has_its_mode_and_leaves_nothing_else() {
        let root = tempfile::tempdir().unwrap();
        let files = Files::under(root.path());
        files.write("/a/b/key", b"one", Mode::Public).unwrap();
        files.write("/a/b/key", b"two", Mode::Private).unwrap();
        assert_eq!(files.list("/a/b").unwrap(), [Path::new("/a/b/key")]);
        assert_eq!(files.read("/a/b/key").unwrap().unwrap(), b"two");
        assert_eq!(files.locate("/a/b/key").metadata().unwrap().mode() & 0o777, 0o600);
    }

    #[test]
    fn large_files_differ_by_any_one_byte() {
        let root = tempfile::tempdir().unwrap();
        let (files, content) = (Files::under(root.path()), vec![0; 300_000]);
        files.write("/first", &content, Mode::Public).unwrap();
        let is_same = |other: &[u8]| {
            files.write("/second", other, Mode::Public).and_then(|()| files.are_same("/first", "/second")).unwrap()
        };
        assert!(is_same(&content) && !is_same(&content[1..]) && !files.are_same("/first", "/none").unwrap());
        for index in [0, 150_000, 299_999] {
            let mut other = content.clone();
            other[index] = 1;
            assert!(!is_same(&other), "{index}");
        }
    }

    #[test]
    fn an_unreadable_file_is_not_an_absent_one() {
        let root = tempfile::tempdir().unwrap();
        let files = Files::under(root.path());
        files.link("/ca.key", Path::new("not-mounted/ca.key")).unwrap();
        files.make_private_folder("/folder.key").unwrap();
        assert!(files.read("/ca.key").is_err() && files.read("/folder.key").is_err());
        assert_eq!(files.read("/other.key").unwrap(), None);
    }

    #[test]
    fn removal_stops_at_mounts_and_links() {
        let root = tempfile::tempdir().unwrap();
        let files = Files::under(root.path());
        for path in ["/tree/mount/data", "/tree/plain/data", "/outside/data"] {
            files.write(path, b"", Mode::Public).unwrap();
        }
        files.link("/tree/link", &files.locate("/outside")).unwrap();
        let mut kept = Vec::new();
        remove_tree(&files.locate("/tree"), &[files.locate("/tree/mount")], &mut kept).unwrap();
        assert_eq!(files.list("/tree").unwrap(), [Path::new("/tree/mount")]);
        assert!(files.exists("/tree/mount/data") && files.exists("/outside/data"));
    }
}
