//! The switch that joins the nodes. It has a namespace of its own and no link to the host, so no packet leaves.

use std::{path::Path, process::Command};

use anyhow::{Context, Result};
use rustix::{
    io::Errno,
    mount::{UnmountFlags, unmount},
};

use super::{NodeName, disk::POD_NETWORK, state::State};
use crate::{files, process::Child};

pub const GATEWAY: &str = "10.77.0.1";

pub fn create_switch(state: &State) -> Result<()> {
    // `ip netns add` would do, but it leaves a mount on /run/netns for good.
    files::write(&state.switch(), "")?;
    crate::process::run(Command::new("unshare").arg(format!("--net={}", state.switch().display())).arg("true"))?;
    let script = format!("link set lo up\nlink add br0 up type bridge\naddress add {GATEWAY}/24 dev br0");
    on_switch(state, &script).context("cannot make the lab's switch; the kernel needs the bridge module")
}

pub fn remove_switch(state: &State) -> Result<()> {
    match unmount(state.switch(), UnmountFlags::DETACH) {
        // The second error means that the file is there and nothing is mounted on it.
        Ok(()) | Err(Errno::NOENT | Errno::INVAL) => files::remove(&state.switch()),
        Err(error) => Err(error).with_context(|| format!("cannot unmount {}", state.switch().display())),
    }
}

/// Wires the caller's network namespace, which must be a new one, to the switch as the node `name`.
pub fn plug_in(state: &State, name: NodeName) -> Result<()> {
    let (switch, address, mac) = (state.switch(), name.address(), name.mac_address());
    let mut script = format!(
        "link set lo up
        link add eth0 address {mac} type veth peer name {port} netns {switch}
        address add {address}/24 dev eth0
        link set eth0 up
        route add default via {GATEWAY}\n",
        port = port(name),
        switch = switch.display(),
    );
    // Routes to every node that could ever exist stand in for a pod network's daemon.
    let has_stand_in = state.node(name).upper().join(&POD_NETWORK[1..]).is_file();
    for peer in NodeName::control_planes().chain(NodeName::workers()).filter(|&peer| has_stand_in && peer != name) {
        script += &format!("route add {} via {}\n", peer.pod_subnet(), peer.address());
    }
    ip(&mut Command::new("ip"), &script)?;
    // A new namespace inherits the host's setting, and a new machine has it off.
    files::write(Path::new("/proc/sys/net/ipv4/ip_forward"), "0")?;
    set_partitioned(state, name, state.node(name).partition_mark().exists())
}

/// Makes the port of a virtual machine.
pub fn add_tap(state: &State, name: NodeName) -> Result<()> {
    on_switch(state, &format!("tuntap add dev {} mode tap", port(name)))?;
    set_partitioned(state, name, state.node(name).partition_mark().exists())
}

pub fn unplug(state: &State, name: NodeName) {
    // This fails only where the port or the whole switch is already gone.
    let _ = on_switch(state, &format!("link delete {}", port(name)));
}

/// A partitioned node's port is up but off the bridge, so the node sees silence and not a lost carrier.
pub fn set_partitioned(state: &State, name: NodeName, partitioned: bool) -> Result<()> {
    on_switch(state, &format!("link set {} up {}", port(name), if partitioned { "nomaster" } else { "master br0" }))
}

pub fn port(name: NodeName) -> String {
    format!("to-{name}")
}

fn on_switch(state: &State, script: &str) -> Result<()> {
    ip(&mut beside_switch(state, "ip"), script)
}

/// One of the host's programs, with the switch's network.
pub fn beside_switch(state: &State, program: &str) -> Command {
    let mut command = Command::new("nsenter");
    command.arg(format!("--net={}", state.switch().display())).arg(program);
    command
}

fn ip(command: &mut Command, script: &str) -> Result<()> {
    Child::spawn(command.args(["-batch", "-"]), format!("`ip` with {script:?}"))?
        .feed(script.into())?
        .succeed()
        .map(drop)
}
