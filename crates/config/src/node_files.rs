//! The extra files that one node gets.

use std::collections::BTreeMap;

use crate::{
    Cluster, Node,
    extra_files::{
        ADMISSION, AUDIT_POLICY, AUTHENTICATION, ENCRYPTION, ExtraFile, admission, audit_policy, authentication,
        restricted_pods, with_pod_security,
    },
};

/// Each such file of a node, by path.
pub fn node_files(cluster: &Cluster, node: &Node, is_control_plane: bool) -> BTreeMap<String, ExtraFile> {
    let mut files: BTreeMap<_, _> =
        node.extra_files.files.iter().map(|(path, text)| (path.clone(), ExtraFile::Given(text.clone()))).collect();
    let named = cluster.config.api_server.extra_args.0.iter().filter(|_| is_control_plane);
    for path in named.map(|argument| argument.value.as_str()) {
        let file = match (path, files.get(path)) {
            (ADMISSION, Some(ExtraFile::Given(own))) if cluster.is_hardened() => {
                ExtraFile::Given(with_pod_security(own))
            }
            (_, Some(_)) => continue,
            (ENCRYPTION, _) => ExtraFile::NewKey,
            (AUDIT_POLICY, _) => ExtraFile::Default(audit_policy()),
            (ADMISSION, _) if cluster.is_hardened() => ExtraFile::Default(admission(vec![restricted_pods()])),
            (AUTHENTICATION, _) => ExtraFile::Default(authentication()),
            _ => continue,
        };
        files.insert(path.into(), file);
    }
    files
}
