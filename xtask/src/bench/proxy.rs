//! What a worker's local proxy adds to a request, against the same request sent straight to the control-plane node.

use std::time::Duration;

use anyhow::Result;

use super::{Bench, figures::Times, tool::Tool};
use crate::{Node, Version};

const PROXY: &str = "127.0.64.43";

/// Each request's time, and the size of an answer in bytes.
fn fetch(worker: &Node, host: &str, path: &str, count: u32, flags: &str) -> Result<Vec<(Duration, f64)>> {
    let printed = worker.ok(&format!(
        "curl -sk --fail --fail-early --cert /var/lib/kubelet/pki/kubelet-client-current.pem {flags} -o /dev/null \
         -w '%{{time_total}} %{{size_download}}\\n' 'https://{host}:6443{path}?n=[1-{count}]'"
    ))?;
    let pairs = printed.lines().filter_map(|line| line.split_once(' '));
    pairs.map(|(time, size)| Ok((Duration::from_secs_f64(time.parse()?), size.parse()?))).collect()
}

pub fn measure(bench: &mut Bench) -> Result<()> {
    let lab = bench.lab("proxy", Version::default())?;
    let [cp, worker] = lab.add_nodes(["cp1", "w1"])?;
    Tool::Kadm.init(&cp, "")?;
    Tool::Kadm.run(&worker, &Tool::Kadm.invite_worker(&cp)?)?;
    Tool::Kadm.settle(&cp)?;
    for (name, path, count, flags) in [
        ("a small request on an open connection", "/version", 1000, ""),
        ("the same on a new connection", "/version", 100, "--http1.1 --no-sessionid -H 'Connection: close'"),
        ("a large answer", "/openapi/v2", 20, ""),
    ] {
        let (mut times, mut size) = ([Times::default(), Times::default()], 0.0);
        for _ in 0..bench.runs {
            for (host, times) in [cp.address().to_string(), PROXY.into()].iter().zip(&mut times) {
                let answers = fetch(&worker, host, path, count, flags)?;
                size = answers.first().map_or(0.0, |(_, size)| *size);
                times.add(Duration::from_secs_f64(answers.iter().map(|(time, _)| *time).collect::<Times>().median()));
            }
        }
        let [direct, proxied] = &times;
        let added = (proxied.median() - direct.median()) * 1000.0;
        let [fast, slow] = [direct, proxied].map(|it| size / it.median() / 1e6);
        println!("{name}: direct {direct}, proxy {proxied}, {added:.2} ms more; {fast:.0} and {slow:.0} MB/s");
    }
    Ok(())
}
