//! kubeadm's folder of patches.

mod strategic;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{At, Problem, Problems, yaml};

pub const KUBELET: &str = "kubeletconfiguration";
pub const COREDNS: &str = "corednsdeployment";
pub const KUBE_PROXY: &str = "kubeproxydaemonset";
const TARGETS: [&str; 7] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", KUBELET, COREDNS, KUBE_PROXY];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Method {
    Strategic,
    Merge,
    Json,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Patch {
    target: String,
    method: Method,
    body: Value,
    file: String,
    line: usize,
}

impl PartialEq for Patch {
    /// Where a patch was read from does not change what it does.
    fn eq(&self, other: &Self) -> bool {
        (&self.target, self.method, &self.body) == (&other.target, other.method, &other.body)
    }
}

/// Patches in the order in which they apply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Patches(Vec<Patch>);

impl Patches {
    /// Reads a folder's files, given as paths and contents. The warnings name the files that are not patches.
    pub fn parse(mut files: Vec<(String, Vec<u8>)>) -> Result<(Self, Vec<Problem>), Problems> {
        files.sort();
        let (mut patches, mut warnings, mut errors) = (Vec::new(), Vec::new(), Vec::new());
        for (file, bytes) in files {
            let name = file.rsplit('/').next().unwrap_or_default();
            let stem = name.strip_suffix(".yaml").or_else(|| name.strip_suffix(".json"));
            let (Some(stem), Some(target)) = (stem, TARGETS.into_iter().find(|target| name.starts_with(target))) else {
                let message = format!(
                    "ignored: a patch's name starts with one of {} and ends in .yaml or .json",
                    TARGETS.join(", ")
                );
                warnings.push(Problem::new(&file, At::Nowhere, "", message));
                continue;
            };
            let method = match stem.split_once('+').map(|(_, method)| method) {
                None | Some("strategic") => Method::Strategic,
                Some("merge") => Method::Merge,
                Some("json") => Method::Json,
                Some(other) => {
                    errors.push(Problem::new(
                        &file,
                        At::Nowhere,
                        "",
                        format!("`+{other}` must be +strategic, +merge or +json"),
                    ));
                    continue;
                }
            };
            for tree in yaml::read(&file, &bytes).map_err(|problem| errors.push(problem)).unwrap_or_default() {
                let (body, line) = (tree.to_json(), if let At::Line(line) = tree.at { line } else { 1 });
                let fault = match method {
                    Method::Json => json_patch::Patch::deserialize(&body)
                        .err()
                        .map(|error| format!("this is not a JSON patch: {error}")),
                    _ if body.is_object() => None,
                    _ => Some("this patch must be a map; a list of operations needs `+json` in the file's name".into()),
                };
                errors.extend(fault.map(|message| Problem::new(&file, tree.at, "", message)));
                patches.push(Patch { target: target.into(), method, body, file: file.clone(), line });
            }
        }
        Problems(errors).or((Self(patches), warnings))
    }

    /// Adds a strategic patch that a key of an inventory stands for.
    pub(crate) fn push(&mut self, target: &str, body: Value, file: &str, line: usize) {
        self.0.push(Patch { target: target.into(), method: Method::Strategic, body, file: file.into(), line });
    }

    pub(crate) fn then(self, later: Self) -> Self {
        Self([self.0, later.0].concat())
    }

    /// The last file that patches `target`.
    pub fn last_file(&self, target: &str) -> Option<&str> {
        self.0.iter().rev().find(|patch| patch.target == target).map(|patch| patch.file.as_str())
    }

    pub fn apply(&self, target: &str, mut document: Value) -> Result<Value, Problem> {
        for patch in self.0.iter().filter(|patch| patch.target == target) {
            let outcome = match patch.method {
                Method::Strategic => strategic::merge(&mut document, &patch.body),
                Method::Merge => {
                    json_patch::merge(&mut document, &patch.body);
                    Ok(())
                }
                Method::Json => {
                    json_patch::Patch::deserialize(&patch.body).map_err(|error| error.to_string()).and_then(
                        |operations| json_patch::patch(&mut document, &operations).map_err(|error| error.to_string()),
                    )
                }
            };
            let outcome =
                outcome.and_then(|()| if document.is_object() { Ok(()) } else { Err("it leaves no document".into()) });
            outcome.map_err(|cause| {
                Problem::new(&patch.file, At::Line(patch.line), "", format!("cannot patch {target}: {cause}"))
            })?;
        }
        Ok(document)
    }
}
