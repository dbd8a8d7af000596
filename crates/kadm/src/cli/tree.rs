//! The commands and their flags. The phases' subcommands come from the phase table.

use clap::{Arg, Command};

use super::{Persona, flags};
use crate::phases::{self, Phase, Step};

const CLUSTER: &str = "config apiserver-advertise-address apiserver-bind-port apiserver-cert-extra-sans cert-dir control-plane-endpoint \
                       cri-socket discovery-service feature-gates image-repository kubernetes-version node-name patches pod-network pod-network-cidr profile service-cidr \
                       service-dns-domain";
const INVENTORY: &str = "inventory node";
const PRINTING: &str = "output allow-missing-template-keys show-managed-fields";
const IMAGES: &str = "config feature-gates image-repository kubernetes-version kubeconfig";

fn leaf(name: &str, about: &str, flag_lists: &[&str]) -> Command {
    let mut names: Vec<_> =
        flag_lists.iter().chain([&flags::COMMON]).flat_map(|list| list.split_whitespace()).collect();
    names.sort_unstable();
    names.dedup();
    let args = names
        .into_iter()
        .map(|name| flags::find(name).unwrap_or_else(|| unreachable!("no flag is named {name}")).arg());
    Command::new(name.to_owned()).about(about.to_owned()).args(args).args_override_self(true)
}

fn group(name: &str, about: &str, subcommands: impl IntoIterator<Item = Command>) -> Command {
    Command::new(name.to_owned())
        .about(about.to_owned())
        .subcommands(subcommands)
        .subcommand_required(true)
        .arg_required_else_help(true)
}

/// kubeadm's `phase` tree for one command.
fn phase_tree(steps: &[Step], finish: fn(Command) -> Command) -> Command {
    let runnable = |name: &str, about: &str, steps: &[Step]| {
        let lists: Vec<_> = steps.iter().flat_map(|step| step.flags).copied().chain(["config output"]).collect();
        finish(leaf(name, about, &lists))
    };
    let own: Vec<_> = steps.iter().filter(|step| step.is_kubeadms).copied().collect();
    let phases = own.chunk_by(|a, b| a.group() == b.group()).map(|steps| match steps {
        [only] if only.leaf().is_none() => runnable(only.path, only.about, steps),
        _ => {
            let all = runnable("all", "Run each of these", steps);
            let leaves = steps
                .iter()
                .map(|step| runnable(step.leaf().unwrap_or_default(), step.about, std::slice::from_ref(step)));
            let names: Vec<_> = steps.iter().filter_map(Step::leaf).collect();
            group(steps[0].group(), &format!("Run one of: {}", names.join(", ")), [all].into_iter().chain(leaves))
        }
    });
    group("phase", "Run one step, by kubeadm's name for it", phases)
}

fn init() -> Command {
    let own = "assets certificate-key dry-run ignore-preflight-errors no-self-host output required-pods skip-certificate-key-print \
               skip-phases skip-token-print token token-ttl upload-certs";
    leaf("init", "Make this machine the first master of a new cluster", &[CLUSTER, INVENTORY, own])
        .subcommand(phase_tree(phases::INIT, |command| command))
}

fn join() -> Command {
    let endpoint = |command: Command| {
        command.arg(Arg::new("endpoint").value_name("HOST:PORT").help("A master, unless a join string names it"))
    };
    let lists: Vec<_> = phases::JOIN
        .iter()
        .flat_map(|step| step.flags)
        .copied()
        .chain(["config output skip-phases", INVENTORY])
        .collect();
    endpoint(leaf("join", "Make this machine a node of a cluster", &lists))
        .subcommand(phase_tree(phases::JOIN, endpoint))
}

fn reset() -> Command {
    let lists: Vec<_> =
        phases::RESET.iter().flat_map(|step| step.flags).copied().chain(["backup config output skip-phases"]).collect();
    leaf("reset", "Take this node out, and remove what kadm made", &lists)
        .subcommand(phase_tree(phases::RESET, |command| command))
}

fn upgrade() -> Command {
    let version =
        |command: Command| command.arg(Arg::new("version").value_name("VERSION").help("The version to go to"));
    let whole = |name, about, steps: &[Step], own| {
        leaf(
            name,
            about,
            &steps
                .iter()
                .flat_map(|step| step.flags)
                .copied()
                .chain(["config output skip-phases", own])
                .collect::<Vec<_>>(),
        )
    };
    let plan = "allow-experimental-upgrades allow-release-candidate-upgrades config etcd-upgrade ignore-preflight-errors kubeconfig print-config";
    let commands = [
        version(leaf("plan", "Check an upgrade, and show what it would move", &[plan, PRINTING])),
        version(leaf(
            "diff",
            "Show how an upgrade would change the control plane's pods",
            &["config context-lines kubeconfig"],
        )),
        version(whole("apply", "Upgrade the cluster, on one master", phases::UPGRADE_APPLY, "print-config"))
            .subcommand(phase_tree(phases::UPGRADE_APPLY, version)),
        whole("node", "Bring this node to the cluster's version", phases::UPGRADE_NODE, "")
            .subcommand(phase_tree(phases::UPGRADE_NODE, |command| command)),
    ];
    group("upgrade", "Move a cluster to another Kubernetes version", commands)
}

fn etcd() -> Command {
    let file = || Arg::new("file").value_name("FILE").required(true).help("The snapshot's file, or - for a pipe");
    let restore = "apiserver-advertise-address cri-socket dry-run force ignore-preflight-errors lost node-name output";
    let commands = [
        leaf("snapshot", "Write a verified snapshot of the cluster's data", &["dry-run output with-keys"]).arg(file()),
        leaf("restore", "Take the cluster back to a snapshot, with this machine as its only master", &[restore])
            .arg(file()),
        leaf("defrag", "Give unused space back, one member at a time, and clear a space alarm", &["dry-run output"]),
    ];
    group("etcd", "Back up, restore and tidy the cluster's data", commands)
}

fn phase() -> Command {
    let command =
        |phase: Phase| leaf(phase.name(), phase.about(), &[CLUSTER, INVENTORY, "dry-run output", phase.flags()]);
    group("phase", "Run one phase of `init`", Phase::ALL.map(command))
}

fn token() -> Command {
    let create = "certificate-key config control-plane description dry-run groups kubeconfig output print-join-command ttl usages";
    let token = Arg::new("value").value_name("TOKEN").help("The token to create [default: a random one]");
    let tokens = Arg::new("tokens").value_name("ID|TOKEN").num_args(1..).required(true).help("The tokens to delete");
    let commands = [
        leaf("create", "Create a token, and print it", &[create]).arg(token),
        leaf("delete", "Delete tokens", &["dry-run kubeconfig output"]).arg(tokens),
        leaf("generate", "Print a random token, without creating it", &["dry-run kubeconfig"]),
        leaf("list", "List the tokens", &["dry-run kubeconfig", PRINTING]),
    ];
    group("token", "Manage the tokens that join nodes", commands)
}

fn config() -> Command {
    let images = [
        leaf("import", "Load an archive of images into this machine's runtime", &["cri-socket dry-run output"])
            .arg(Arg::new("file").value_name("FILE").required(true).help("An OCI archive, or one from `docker save`")),
        leaf("list", "Print the images that a master needs, one a line", &[IMAGES, PRINTING]),
        leaf("pull", "Pull the images that a master needs", &[IMAGES, "cri-socket dry-run output"]),
    ];
    let defaults = |what: &str, more: &str| {
        leaf(&format!("{what}-defaults"), &format!("Print the defaults of `{what}`"), &[more, "kubeconfig"])
    };
    let print =
        [defaults("init", "component-configs"), defaults("join", ""), defaults("reset", ""), defaults("upgrade", "")];
    let commands = [
        group("images", "List, pull or import the images", images),
        leaf(
            "migrate",
            "Write a file again in the newest version",
            &["allow-experimental-api kubeconfig new-config old-config"],
        ),
        group("print", "Print a configuration with its defaults", print),
        leaf("schema", "Print a JSON Schema of the configuration, for editors", &[]),
        leaf(
            "validate",
            "Check a file; an unknown field is an error",
            &["allow-experimental-api config kubeconfig output"],
        ),
    ];
    group("config", "Work with configuration files", commands)
}

fn certs() -> Command {
    let leaves = "admin.conf apiserver apiserver-etcd-client apiserver-kubelet-client controller-manager.conf \
        etcd-healthcheck-client etcd-peer etcd-server front-proxy-client scheduler.conf super-admin.conf";
    let renew = |name: &str, about: &str| leaf(name, about, &["cert-dir config dry-run kubeconfig output root"]);
    let each = leaves.split_whitespace().map(|name| renew(name, &format!("Renew {name}")));
    let commands = [
        group(
            "renew",
            "Renew certificates, and put them in use",
            [renew("all", "Renew each of these")].into_iter().chain(each),
        ),
        leaf("certificate-key", "Print a random key for --certificate-key", &[]),
        leaf("check-expiration", "Show when each certificate ends", &["cert-dir config kubeconfig root", PRINTING]),
        leaf(
            "generate-csr",
            "Write keys and signing requests for an external CA",
            &["cert-dir config dry-run kubeconfig-dir output root"],
        ),
    ];
    group("certs", "Work with certificates", commands).alias("certificates")
}

fn agent() -> Command {
    leaf("agent", "Run the node's service; `init` installs it", &[]).subcommands([
        leaf(
            "pause",
            "Keep the agent from starting or stopping standbys, until `resume` or a reboot",
            &["dry-run output"],
        ),
        leaf("resume", "End a pause", &["dry-run output"]),
        leaf("prepare", "Do what must come before the kubelet starts; the agent's unit runs this", &[]).hide(true),
    ])
}

/// Enough of the tree to run the agent. All of it would leave a megabyte in that process for as long as it lives.
pub fn agent_alone(persona: Persona) -> Command {
    group(persona.name(), "", [agent()])
}

pub fn command(persona: Persona) -> Command {
    let user =
        leaf("user", "Print a kubeconfig for one more user", &["client-name config org root token validity-period"]);
    let shell = Arg::new("shell")
        .value_name("SHELL")
        .required(true)
        .value_parser(["bash", "zsh", "fish"])
        .help("bash, zsh or fish");
    let remove = leaf("remove", "Take a dead node out of etcd, the cluster and every list", &["dry-run output"])
        .arg(Arg::new("name").value_name("NAME").required(true).help("The node's name"));
    let commands = [
        init(),
        join(),
        phase(),
        token(),
        leaf("status", "Show this node and its cluster; exit with 7 when something needs attention", &["output"]),
        reset(),
        leaf(
            "apply",
            "Move this node, and from a master the cluster, to a changed configuration",
            &["config dry-run output patches yes", INVENTORY],
        ),
        leaf(
            "plan",
            "Show what each node of an inventory would get, offline",
            &[
                INVENTORY,
                "control-plane-endpoint discovery-service image-repository kubernetes-version no-self-host output pod-network profile",
            ],
        ),
        upgrade(),
        etcd(),
        group("node", "Manage other nodes, from a master", [remove]),
        leaf("recover", "Rebuild a static control plane from the disk, with no API and no agent", &["dry-run output"]),
        leaf(
            "render",
            "Write a master's files and workloads into a folder, offline",
            &[CLUSTER, "dry-run no-self-host out output"],
        ),
        config(),
        certs(),
        group("kubeconfig", "Make kubeconfigs", [user]),
        agent(),
        leaf("version", "Print the version; -o takes short, json or yaml", &["output"]),
        leaf("completion", "Print a shell's completion script", &[]).arg(shell),
        leaf("discovery-service", "Run the discovery service, in its pod", &[])
            .arg(Arg::new("server").required(true))
            .hide(true),
        leaf("manual", "Print the manual pages, as a JSON object of file names and roff", &[]).hide(true),
        leaf("reference", "Print the command reference as Markdown", &[]).hide(true),
    ];
    group(persona.name(), "Turns Linux machines into an upstream Kubernetes cluster", commands)
        .version(env!("CARGO_PKG_VERSION"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_tree_is_sound() {
        super::command(super::Persona::Kadm).debug_assert();
    }
}
