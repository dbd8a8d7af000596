//! `--inventory`: the file, and this machine's entry in it.

mod file;
mod located;

pub(crate) use file::{addons, check_version, excludes, named};
pub use file::{order_in_words, read};
pub use located::Located;
