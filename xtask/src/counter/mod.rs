//! The request counter, which shows what a client on a worker sees while the control plane changes.

mod client;
pub mod probe;
mod report;
mod watch;

use std::{
    io::Write,
    net::{Ipv4Addr, SocketAddr},
    process::ChildStdin,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, bail, ensure};

use self::probe::{Plan, READY};
pub use self::report::{Failure, Report};
use crate::{Child, Node, eventually};

/// A counter that nobody stops does so by itself after this long.
pub const LIMIT: Duration = Duration::from_secs(1800);
/// Longer than the probe's own waits, so that its error is the one reported.
const WAIT_LIMIT: Duration = Duration::from_secs(240);
pub const SERVICE: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::new(10, 96, 0, 1)), 443);

/// A count in progress. Dropping it ends the count with no report.
pub struct Counter {
    probe: Child,
    /// The probe stops when this closes, which it also does if the test is killed.
    leash: ChildStdin,
    cp: Node,
    namespace: String,
}

impl Counter {
    /// Starts to send requests from `worker`, and returns once both targets have answered and the count has begun.
    pub fn start(worker: &Node, cp: &Node) -> Result<Self> {
        Self::start_with(worker, cp, cp.address(), client::TIMEOUT)
    }

    /// The same, to `address` in place of the control-plane node's, and with a request counted as failed after
    /// `timeout`.
    pub fn start_with(worker: &Node, cp: &Node, address: Ipv4Addr, timeout: Duration) -> Result<Self> {
        Self::begin(worker, cp, plan(cp, address, timeout)?)
    }

    /// The same, with the token of a real pod on `worker`. It goes on trusting only the CA that it has started with.
    pub fn start_as_pod(worker: &Node, cp: &Node, timeout: Duration) -> Result<Self> {
        let plan = plan(cp, cp.address(), timeout)?;
        let spec = serde_json::json!({"spec": {"nodeName": worker.name(), "serviceAccountName": "counter"}});
        let uid = cp.ok(&format!(
            "k() {{ kubectl --namespace={} \"$@\"; }}
            {{ k run counter --image=lab.test/busybox:1 --overrides='{spec}' -- sleep 9000; k wait --for=condition=Ready --timeout=120s pod/counter; }} >&2
            k get pod counter -o jsonpath={{.metadata.uid}}",
            plan.namespace
        ))?;
        let path = worker.ok(&format!("ls /var/lib/kubelet/pods/{uid}/volumes/*/*/token"))?;
        Self::begin(
            worker,
            cp,
            Plan { token: worker.read(&path)?, token_file: Some(worker.seen_from_host(&path)?), ..plan },
        )
    }

    fn begin(worker: &Node, cp: &Node, plan: Plan) -> Result<Self> {
        let mut probe = worker.spawn_internal("count", &[])?;
        let mut leash = probe.take_stdin()?;
        writeln!(leash, "{}", serde_json::to_string(&plan)?).context("cannot send the counter its plan")?;
        eventually("the counter to begin", WAIT_LIMIT, || {
            ensure!(probe.stdout().starts_with(READY) || !probe.is_running(), "it has printed {:?}", probe.stderr());
            Ok(())
        })?;
        if !probe.is_running() {
            bail!("the counter did not begin: {}", probe.wait()?);
        }
        Ok(Self { probe, leash, cp: cp.clone(), namespace: plan.namespace })
    }

    /// Stops sending, waits for the answers still due, and checks the writes. The API has a minute to come back.
    pub fn finish(self) -> Result<Report> {
        drop(self.leash);
        let output = self.probe.wait_for(WAIT_LIMIT)?;
        ensure!(output.status.success(), "the counter ended with {output}");
        let report = serde_json::from_str(output.stdout.trim_start_matches(READY))
            .with_context(|| format!("cannot parse the counter's report: {output}"))?;
        // The report holds whether or not the cluster is well enough to tidy up.
        let _ = self.cp.sh(&format!("kubectl delete namespace {} --wait=false --request-timeout=5s", self.namespace));
        Ok(report)
    }
}

fn plan(cp: &Node, address: Ipv4Addr, timeout: Duration) -> Result<Plan> {
    let namespace = format!("lab-counter-{}", SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis());
    Ok(Plan {
        targets: [SocketAddr::from((address, 6443)), SERVICE],
        timeout,
        authority: cp.read("/etc/kubernetes/pki/ca.crt")?,
        token: create_account(cp, &namespace).context("cannot make the counter's account")?,
        token_file: None,
        namespace,
    })
}

/// Returns a token with only a Role's rights. `system:masters` would skip RBAC, and so hide a server that answers
/// before its authorizer is ready.
fn create_account(cp: &Node, namespace: &str) -> Result<String> {
    cp.ok(&format!(
        "k() {{ kubectl --namespace={namespace} \"$@\"; }}
        {{
          k create namespace {namespace}
          k create serviceaccount counter
          k create role counter --resource=configmaps --verb=create,get,list,watch
          k create rolebinding counter --role=counter --serviceaccount={namespace}:counter
        }} >&2
        k create token counter --duration=2h"
    ))
}
