//! The components' own start-up, with every file made beforehand and neither tool running.

use std::time::Duration;

use anyhow::Result;

use super::stopwatch;
use crate::{Node, lab::config::PATH};

const MANIFESTS: &str = "/etc/kubernetes/manifests";

/// The time from the kubelet's start to a request that is answered at the Service's address.
pub fn measure(master: &Node) -> Result<Duration> {
    master.prepare_for_kubeadm()?;
    master.ok(&format!(
        "phase() {{ kubeadm init phase \"$@\" --config {PATH}; }}
         phase certs all; phase kubeconfig all; phase kubelet-start
         until curl -sf http://127.0.0.1:10248/healthz; do sleep 0.1; done
         systemctl stop kubelet
         phase etcd local; phase control-plane all; phase addon kube-proxy --print-manifest >proxy.yaml
         mv {MANIFESTS}/kube-{{controller-manager,scheduler}}.yaml .
         sed -i 's/^    - kube-controller-manager$/&\\n    - --kube-api-qps=200\\n    - --kube-api-burst=400/' \
           kube-controller-manager.yaml"
    ))?;
    let laps = stopwatch::until_served(master, || {
        master.ok("systemctl start kubelet")?;
        master.wait_for_api((master.address(), 6443).into())?;
        master
            .ok(&format!(
                "mv kube-{{controller-manager,scheduler}}.yaml {MANIFESTS}
             kubectl --kubeconfig /etc/kubernetes/super-admin.conf create --validate=false -f proxy.yaml"
            ))
            .map(drop)
    })?;
    Ok(laps.served)
}
