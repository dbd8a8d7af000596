//! From the file, the flags, the machine and what is stored, to the model.

use kadm_config::{
    Documents, Facts, Input, Kind, Master, Node, Override, Strictness, Version,
    documents::{KadmConfiguration, PatchSource},
    patch::Patches,
    release::RELEASES,
    yaml,
};
use kadm_engine::{Error, Result, record::MasterRecord};
use kadm_host::{Files, facts};
use serde_json::{Value, json};

use crate::{
    cli::{
        Args, Persona,
        flags::{FLAGS, Form},
    },
    session::Session,
};

/// The flags that say how to run, not what the node is. They do not count as giving a configuration.
const RUN_FLAGS: [&str; 5] = ["certificate-key", "force", "skip-phases", "token", "token-ttl"];

/// The file that `--config` or `--inventory` names, with each flag that belongs to `kinds` set over it.
pub fn input(session: &Session, kinds: &[Kind]) -> Result<Input> {
    let input = match (&session.located, session.args.text("config")) {
        (Some(located), _) => located.inventory.input(),
        (None, Some(path)) => Input::parse_with(repeats(session), path, &Files::default().read_input(path)?)?,
        (None, None) => Input::default(),
    };
    with_flags(input, &session.args, kinds)
}

fn repeats(session: &Session) -> yaml::Repeats {
    if session.args.persona == Persona::Kubeadm { yaml::Repeats::LastWins } else { yaml::Repeats::Merge }
}

pub fn with_flags(mut input: Input, args: &Args, kinds: &[Kind]) -> Result<Input> {
    for flag in FLAGS {
        for (kind, path) in flag.sets.iter().filter(|(kind, _)| kinds.contains(kind)) {
            if let Some(value) = value_of(args, flag.name, flag.form)? {
                input.set(*kind, path, flag.name, value);
            }
        }
    }
    Ok(input)
}

fn value_of(args: &Args, name: &str, form: Form) -> Result<Option<Override>> {
    let items = || Some(args.list(name)).filter(|items| !items.is_empty());
    let pair = |item: String| match item.split_once('=') {
        Some((key, value)) => Ok((key.trim().to_owned(), value.trim().to_lowercase())),
        None => Err(Error::input(format!("--{name}: {item:?} must be NAME=true or NAME=false"))),
    };
    Ok(match form {
        Form::Switch => args.switch(name).map(|on| Override::One(on.to_string())),
        Form::One(_) => args.text(name).map(|text| Override::One(text.into())),
        Form::List(_) => items().map(Override::List),
        Form::Pairs(_) => {
            items().map(|items| items.into_iter().map(pair).collect::<Result<_>>()).transpose()?.map(Override::Map)
        }
    })
}

/// Whether the user has said anything about what the node should be.
pub fn is_given(args: &Args) -> bool {
    let mut describing = FLAGS.iter().filter(|flag| !flag.sets.is_empty() && !RUN_FLAGS.contains(&flag.name));
    args.text("config").or(args.text("inventory")).is_some()
        || describing.any(|flag| !matches!(value_of(args, flag.name, flag.form), Ok(None)))
}

/// Checks the input, passes its warnings on, and adds what the flags say beyond the documents.
pub fn load(session: &mut Session, input: &Input, kinds: &[Kind]) -> Result<Documents> {
    let args = &session.args;
    let mut documents = input.load(kinds, Strictness::Warn)?;
    documents.warnings.iter().for_each(|warning| session.run.warn(warning));
    if args.persona == Persona::Kubeadm && !documents.has(Kind::Kadm) {
        documents.kadm = KadmConfiguration::like_kubeadm();
    }
    if let Some(located) = &session.located {
        located.inventory.place(&mut documents, located.machine(), located.address);
    }
    documents.kadm.self_host &= !args.is_on("no-self-host");
    for registration in [&mut documents.init.node_registration, &mut documents.join.node_registration] {
        registration.ignore_preflight_errors.extend(args.list("ignore-preflight-errors"));
    }
    let asked = [documents.init.dry_run, documents.join.dry_run, documents.reset.dry_run].contains(&Some(true));
    session.run.dry_run = args.switch("dry-run").unwrap_or(asked);
    Ok(documents)
}

pub fn patches(session: &Session, source: &PatchSource) -> Result<Patches> {
    let (files, Some(folder)) = (Files::default(), &source.directory) else { return Ok(Patches::default()) };
    if !files.is_folder(folder) {
        return Err(Error::input(format!("the folder of patches {folder} does not exist")));
    }
    let paths = files.list(folder)?.into_iter().filter(|path| !files.is_folder(path));
    let contents =
        paths.map(|path| Ok((path.display().to_string(), files.read_input(&path)?))).collect::<Result<_>>()?;
    let (patches, warnings) = Patches::parse_with(repeats(session), contents)?;
    warnings.iter().for_each(|warning| session.run.warn(warning));
    Ok(patches)
}

/// The newest release that the lab has proved, for output in which the version hardly matters.
pub fn fallback_version() -> Version {
    Version::new(RELEASES.iter().rfind(|release| release.tested).map_or(0, |release| release.minor), 0)
}

/// Whether the version must be the real one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum VersionNeed {
    Exact,
    Any,
}

/// The first master. What was worked out for a finished node holds, even if the machine has changed since.
pub async fn master(
    session: &Session,
    documents: &Documents,
    finished: Option<&Master>,
    need: VersionNeed,
) -> Result<Master> {
    let socket = documents.init.node_registration.cri_socket.as_ref();
    let is_exact = matches!(documents.cluster.kubernetes_version, Some(kadm_config::VersionRequest::Exact(_)));
    let mut facts = match finished {
        Some(old) => Facts::as_built(&old.cluster, &old.node, Some(old)),
        None if is_exact => facts::gather_without_version(socket).await,
        None => facts::gather(socket).await,
    };
    if need == VersionNeed::Any {
        facts.kubelet_version.get_or_insert_with(fallback_version);
        facts.cri_sockets.truncate(1);
    }
    let (master, warnings) = documents.master(&facts, patches(session, &documents.init.patches)?)?;
    warnings.iter().for_each(|warning| session.run.warn(warning));
    Ok(master)
}

/// The stored master when the user has described none, and otherwise the one described.
pub async fn stored_or_given(
    session: &mut Session,
    stored: Option<&MasterRecord>,
    need: VersionNeed,
) -> Result<Master> {
    let documents = load(session, &input(session, &[Kind::Cluster])?, &Kind::FOR_INIT)?;
    match stored.filter(|_| !is_given(&session.args)) {
        Some(stored) => Ok(stored.master.clone()),
        None => master(session, &documents, stored.map(|stored| &stored.master), need).await,
    }
}

/// What a node is, to compare: everything but how a run goes about making it.
pub fn node_substance(node: &Node) -> Value {
    let mut patches = json!(node.patches);
    for patch in patches.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
        patch.retain(|key, _| key != "file" && key != "line");
    }
    let (taints, flags) = (&node.registration.taints, &node.registration.kubelet_extra_args);
    // A variable may hold a secret, and this is shown.
    let variables: Vec<_> = node.kubelet_environment.keys().collect();
    json!({
        "name": node.name, "criSocket": node.cri_socket, "taints": taints, "kubeletExtraArgs": flags, "patches": patches,
        "annotations": node.annotations, "kubeletEnvironment": variables,
    })
}

/// The same for a master. Whether it is self-hosted is left out, since `init` may still pivot it.
pub fn substance(master: &Master) -> Value {
    let mut cluster = master.cluster.clone();
    cluster.kadm.self_host = false;
    json!({"cluster": cluster, "node": node_substance(&master.node), "localAPIEndpoint": master.api})
}

/// Refuses to change a node that works, and shows the difference.
pub fn hold_to(before: &Value, after: &Value) -> Result<()> {
    if before == after {
        return Ok(());
    }
    Err(Error::input("this node already works, with another configuration")
        .details([kadm_engine::difference(&yaml::write(before), &yaml::write(after))])
        .remedy("give the configuration that it was made with; to change it, use `kadm apply`"))
}
