//! Small files, a made-up machine, and assertions about problems.

use kadm_config::{
    At, ControlPlane, Documents, Facts, Input, Kind, Problem, Problems, Strictness, Surroundings, Version,
    patch::Patches,
};

pub const FILE: &str = "kubeadm.yaml";
pub const TOKEN: &str = "abcdef.0123456789abcdef";
pub const SECRET: &str = "0123456789abcdef";

/// A document whose `body` starts on line 3.
pub fn document(version: &str, kind: Kind, body: &str) -> String {
    format!("apiVersion: kubeadm.k8s.io/{version}\nkind: {}\n{body}\n", kind.name())
}

pub fn init(body: &str) -> String {
    document("v1beta4", Kind::Init, body)
}

pub fn cluster(body: &str) -> String {
    document("v1beta4", Kind::Cluster, body)
}

pub fn join(body: &str) -> String {
    document("v1beta4", Kind::Join, body)
}

pub fn parse(text: &str) -> Input {
    Input::parse(FILE, text.as_bytes()).unwrap()
}

pub fn load(bytes: impl AsRef<[u8]>) -> Result<Documents, Problems> {
    Input::parse(FILE, bytes.as_ref())?.load(&Kind::ALL, Strictness::Refuse)
}

pub fn facts() -> Facts {
    Facts {
        addresses: vec!["192.0.2.10".parse().unwrap(), "2001:db8:f::10".parse().unwrap()],
        kubelet_version: Some(Version::new(34, 3)),
        surroundings: Surroundings { host_name: "host-1".into(), ..Surroundings::default() },
        ..Facts::default()
    }
}

pub fn resolve(text: &str) -> Result<(ControlPlane, Vec<Problem>), Problems> {
    load(text)?.control_plane(&facts(), Patches::default())
}

#[track_caller]
pub fn control_plane(text: &str) -> ControlPlane {
    resolve(text).unwrap().0
}

#[track_caller]
pub fn only(mut problems: Vec<Problem>) -> Problem {
    assert_eq!(problems.len(), 1, "{problems:#?}");
    problems.remove(0)
}

#[track_caller]
pub fn assert_problem(problem: &Problem, line: usize, field: &str, words: &[&str]) {
    assert_eq!((problem.file.as_str(), problem.at, problem.field.as_str()), (FILE, At::Line(line), field), "{problem}");
    for word in words {
        assert!(problem.message.contains(word), "{word:?} is not in: {problem}");
    }
}

/// Asserts that `text` has exactly one fault, at this line and field, and that its message holds all of `words`.
#[track_caller]
pub fn assert_refused(text: &str, line: usize, field: &str, words: &[&str]) {
    assert_problem(&only(resolve(text).unwrap_err().0), line, field, words);
}

#[track_caller]
pub fn assert_warned(text: &str, line: usize, field: &str, words: &[&str]) {
    assert_problem(&only(resolve(text).unwrap().1), line, field, words);
}
