use std::{fmt, str::FromStr};

use super::{ImageTag, Invalid, invalid};

/// A release of etcd 3.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EtcdVersion {
    pub minor: u16,
    pub patch: u16,
}

impl EtcdVersion {
    pub const fn new(minor: u16, patch: u16) -> Self {
        Self { minor, patch }
    }

    /// The version in an image's tag.
    pub fn of_image(image: &str) -> Option<Self> {
        ImageTag::of_image(image)?.as_str().parse().ok()
    }

    /// The tag of Kubernetes' image of it.
    pub fn image_tag(self) -> ImageTag {
        ImageTag(format!("{self}-0"))
    }
}

/// Takes `3.5.16`, and tags like `3.5.16-0` and `v3.5.16`.
impl FromStr for EtcdVersion {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parts = text.trim_start_matches('v').split(['.', '-', '@', '_', '+']).take(3);
        match parts.map(|part| part.parse().ok()).collect::<Option<Vec<_>>>().as_deref() {
            Some(&[3, minor, patch]) => Ok(Self { minor, patch }),
            _ => invalid(format!("{text:?} is not a version of etcd")),
        }
    }
}

impl fmt::Display for EtcdVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "3.{}.{}", self.minor, self.patch)
    }
}
