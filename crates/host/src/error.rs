//! Failures of this machine, in words.

use std::{fmt::Display, io, path::Path};

use kadm_plan::{Error, Kind};

pub(crate) fn failure(message: impl Display) -> Error {
    Error::new(Kind::Host, message)
}

pub(crate) fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| failure(format!("cannot {action} {}: {source}{}", path.display(), advice(&source)))
}

fn advice(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::StorageFull => "; the disk is full, so free some space and run the command again",
        io::ErrorKind::PermissionDenied => "; run the command as root",
        _ => "",
    }
}
