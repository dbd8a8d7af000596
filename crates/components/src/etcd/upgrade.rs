//! The versions that a member may move to, by etcd's upgrade guides.

use kadm_config::{EtcdVersion, release::RELEASES};

/// The patch release that every member must have before one goes to the next minor release. 3.4 has none.
const LEAST_BEFORE_NEXT_MINOR: [EtcdVersion; 2] = [EtcdVersion::new(5, 32), EtcdVersion::new(6, 11)];

/// What runs now.
pub struct Members {
    pub own: EtcdVersion,
    /// Each other member's name, and its version if it answers.
    pub others: Vec<(String, Option<EtcdVersion>)>,
    /// Whether this member serves the v2 API, whose data 3.6 cannot read.
    pub serves_v2: bool,
}

/// Why a member cannot move, and what to do about it.
#[derive(Debug, PartialEq)]
pub struct Obstacle {
    pub reason: String,
    pub remedy: String,
}

impl Members {
    pub fn obstacle(&self, to: EtcdVersion) -> Option<Obstacle> {
        let own = self.own;
        let found = |reason: String, remedy: String| Some(Obstacle { reason, remedy });
        let set =
            |tag: String| format!("set etcd.local.imageTag to {tag}, and run `kadm apply` on each control-plane node");
        if to.minor < own.minor {
            return found(format!("{to} cannot read the data of {own}"), format!("keep to 3.{}", own.minor));
        }
        if to.minor == own.minor {
            return None;
        }
        let mut oldest = ("this member", own);
        for (name, version) in &self.others {
            let Some(version) = *version else {
                return found(format!("the member {name} does not answer"), "bring it back, or remove it".into());
            };
            oldest = std::cmp::min_by_key(oldest, (name, version), |(_, version)| *version);
        }
        let (name, version) = oldest;
        if let Some(least) = LEAST_BEFORE_NEXT_MINOR.iter().find(|it| it.minor == version.minor && version < **it) {
            let reason = format!("{name} is {version}, and all must be {least} or later before 3.{}", least.minor + 1);
            return found(reason, set(format!("{} or a later 3.{}", least.image_tag(), least.minor)));
        }
        if to.minor > version.minor + 1 {
            let reason = format!("{name} is {version}, and etcd cannot skip 3.{}", version.minor + 1);
            return found(reason, set(format!("a 3.{}", version.minor + 1)));
        }
        (self.serves_v2 && to.minor >= 6).then(|| Obstacle {
            reason: format!("this member has `enable-v2`, which {to} lacks"),
            remedy: "move the data that `etcdutl check v2store` finds, and take that flag out".into(),
        })
    }

    /// The newest etcd of Kubernetes' releases, up to `limit`, that is a step forward and that nothing stands in the
    /// way of.
    pub fn furthest(&self, limit: EtcdVersion) -> Option<&'static str> {
        let is_open = |to: EtcdVersion| to > self.own && to <= limit && self.obstacle(to).is_none();
        RELEASES.iter().rev().map(|release| release.etcd).find(|tag| tag.parse().is_ok_and(is_open))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn members(versions: &[&str]) -> Members {
        let others = versions[1..].iter().map(|version| ("cp2".into(), version.parse().ok())).collect();
        Members { own: versions[0].parse().unwrap(), others, serves_v2: false }
    }

    #[test]
    fn a_minor_step_needs_every_member_at_the_least_patch_of_the_minor_before() {
        for (running, to, reason) in [
            (&["3.5.30"][..], "3.5.16", None),
            (&["3.4.16"], "3.5.16", None),
            (&["3.5.32", "3.6.5"], "3.6.5", None),
            (&["3.6.11"], "3.7.0", None),
            (&["3.5.16", "silent"], "3.5.30", None),
            (&["3.5.31"], "3.6.5", Some("this member is 3.5.31, and all must be 3.5.32 or later before 3.6")),
            (&["3.5.32", "3.5.21"], "3.6.5", Some("cp2 is 3.5.21, and all must be 3.5.32 or later before 3.6")),
            (&["3.6.8"], "3.7.0", Some("this member is 3.6.8, and all must be 3.6.11 or later before 3.7")),
            (&["3.5.32"], "3.7.0", Some("this member is 3.5.32, and etcd cannot skip 3.6")),
            (&["3.6.11", "3.5.32"], "3.7.0", Some("cp2 is 3.5.32, and etcd cannot skip 3.6")),
            (&["3.5.32", "silent"], "3.6.5", Some("the member cp2 does not answer")),
            (&["3.6.0"], "3.5.32", Some("3.5.32 cannot read the data of 3.6.0")),
        ] {
            let found = members(running).obstacle(to.parse().unwrap()).map(|it| it.reason);
            assert_eq!(found.as_deref(), reason, "{running:?} to {to}");
        }
        assert!(Members { serves_v2: true, ..members(&["3.5.32"]) }.obstacle(EtcdVersion::new(6, 5)).is_some());
    }

    #[test]
    fn the_releases_etcd_is_approached_and_never_replaces_a_newer_one() {
        let furthest = |running: &str, limit: &str| members(&[running]).furthest(limit.parse().unwrap());
        assert_eq!(furthest("3.5.32", "3.6.5"), Some("3.6.5-0"));
        assert_eq!(furthest("3.5.32", "3.7.0"), Some("3.6.8-0"));
        assert_eq!(furthest("3.5.16", "3.6.5"), Some("3.5.21-0"));
        assert_eq!([furthest("3.5.30", "3.5.21"), furthest("3.5.30", "3.6.5"), furthest("3.7.1", "3.6.8")], [None; 3]);
    }
}
