//! The kubelet's systemd unit. The one in the kubelet's package gives it no flag, so kadm adds a drop-in.
//!
//! kubeadm's drop-in comes after kadm's by name, and decides for as long as it exists. kadm's is written beside it all
//! the same, so that the node outlives the removal of kubeadm's package.

use std::{collections::BTreeMap, path::Path};

use kadm_config::{
    Node,
    documents::Arguments,
    layout::{self, BOOTSTRAP_KUBELET_CONF, KUBELET_CONF, KUBELET_CONFIG, KUBELET_DROP_IN, KUBELET_FLAGS},
};
use kadm_plan::{
    Disk, Error, Kind, Mode, Observed, Plan, Result, Step,
    systemd::{KUBELET, Unit, Verb},
};

const KUBEADMS: &str = "10-kubeadm.conf";
/// A drop-in hides those of its name in earlier folders of this list.
const UNIT_FOLDERS: [&str; 5] = ["/lib", "/usr/lib", "/usr/local/lib", "/run", "/etc"];
/// Where Debian's and Red Hat's packages keep `KUBELET_EXTRA_ARGS`.
pub const EXTRA_ARGS_FILES: [&str; 2] = ["/etc/default/kubelet", "/etc/sysconfig/kubelet"];
/// A kubelet refuses to start on these if they are of another policy than its own.
const CHECKPOINTS: [&str; 2] = ["cpu_manager_state", "memory_manager_state"];

/// The variables have kubeadm's names, so that the user's own drop-ins can still set them.
fn drop_in(program: &str) -> String {
    let [debian, red_hat] = EXTRA_ARGS_FILES;
    format!(
        "# kadm wrote this file, and `kadm reset` removes it.\n\
         # Give flags of your own as KUBELET_EXTRA_ARGS in {debian} or {red_hat}.\n\
         [Unit]\n\
         After=containerd.service crio.service cri-docker.service\n\
         \n\
         [Service]\n\
         Environment=\"KUBELET_KUBECONFIG_ARGS=--kubeconfig={KUBELET_CONF} --bootstrap-kubeconfig={BOOTSTRAP_KUBELET_CONF}\"\n\
         Environment=\"KUBELET_CONFIG_ARGS=--config={KUBELET_CONFIG}\"\n\
         EnvironmentFile=-{KUBELET_FLAGS}\n\
         EnvironmentFile=-{debian}\n\
         EnvironmentFile=-{red_hat}\n\
         ExecStart=\n\
         ExecStart={program} $KUBELET_CONFIG_ARGS $KUBELET_KUBECONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS\n"
    )
}

/// One file of the unit, as its assignments.
struct Part {
    path: String,
    assignments: Vec<(String, String)>,
}

impl Part {
    fn read(files: &impl Disk, path: &str) -> Self {
        let text = files.text_or_empty(path);
        let lines = text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']));
        let joined = lines.collect::<Vec<_>>().join("\n").replace("\\\n", " ");
        let pairs = joined.lines().filter_map(|line| line.split_once('='));
        Self {
            path: path.into(),
            assignments: pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect(),
        }
    }

    fn values(&self, key: &'static str) -> impl Iterator<Item = &str> {
        self.assignments.iter().filter(move |(found, _)| found == key).map(|(_, value)| value.as_str())
    }

    fn command(&self) -> Option<&str> {
        self.values("ExecStart").filter(|command| !command.is_empty()).last()
    }

    fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// The unit's file and the drop-ins of others, in the order that systemd reads them.
fn parts(files: &impl Disk, unit_file: &str) -> Vec<Part> {
    let listed =
        UNIT_FOLDERS.iter().flat_map(|top| files.list(format!("{top}/systemd/system/{KUBELET}.d")).unwrap_or_default());
    let by_name: BTreeMap<_, _> = listed
        .filter(|path| path.extension().is_some_and(|end| end == "conf") && path != Path::new(KUBELET_DROP_IN))
        .map(|path| (path.file_name().map(ToOwned::to_owned), path.display().to_string()))
        .collect();
    [unit_file.to_owned()].into_iter().chain(by_name.into_values()).map(|path| Part::read(files, &path)).collect()
}

/// Whether these parts give the kubelet its kubeconfig, on the command line or through a variable. Whoever has seen to
/// that has chosen its other files too.
fn is_configured(files: &impl Disk, parts: &[&Part]) -> bool {
    let Some(command) = parts.iter().rev().find_map(|part| part.command()) else { return false };
    let of = |key| parts.iter().flat_map(move |part| part.values(key));
    let in_files = of("EnvironmentFile").flat_map(|path| Part::read(files, path.trim_start_matches('-')).assignments);
    let assignments =
        of("Environment").map(str::to_owned).chain(in_files.map(|(name, value)| format!("{name}={value}")));
    let relevant: Vec<_> = assignments.filter(|text| text.contains(KUBELET_CONF)).collect();
    let mut variables =
        command.split_whitespace().filter_map(|word| Some(word.strip_prefix('$')?.trim_matches(['{', '}'])));
    command.contains(KUBELET_CONF)
        || variables.any(|name| relevant.iter().any(|text| text.contains(&format!("{name}="))))
}

/// kadm's drop-in, unless the unit does without it and without kubeadm's.
pub fn wanted(files: &impl Disk, unit_file: &str) -> Result<Option<String>> {
    let parts = parts(files, unit_file);
    let others: Vec<_> = parts.iter().filter(|part| part.name() != KUBEADMS).collect();
    if is_configured(files, &others) {
        return Ok(None);
    }
    let Some((position, last)) = parts.iter().enumerate().rfind(|(_, part)| part.command().is_some()) else {
        return Ok(None);
    };
    let own = Part::read(files, KUBELET_DROP_IN);
    let uses_variables = last.command().is_some_and(|command| command.contains("KUBELET_KUBECONFIG_ARGS"));
    if position > 0
        && last.name() > own.name()
        && !uses_variables
        && !is_configured(files, &parts.iter().collect::<Vec<_>>())
    {
        let message = format!("{} starts the kubelet without {KUBELET_CONF}", last.path);
        let remedy = format!(
            "take ExecStart out of that file, and give its flags as KUBELET_EXTRA_ARGS in {}",
            EXTRA_ARGS_FILES[0]
        );
        return Err(Error::new(Kind::Preflight, message).remedy(remedy));
    }
    Ok(last.command().and_then(|command| command.split_whitespace().next()).map(drop_in))
}

/// Whether the kubelet runs with no flag, as the package's unit alone has it. It then has no pods to lose.
pub fn runs_bare(files: &impl Disk, unit: &Unit) -> bool {
    unit.main_process
        .is_some_and(|id| files.text_or_empty(format!("/proc/{id}/cmdline")).split_terminator('\0').count() == 1)
}

/// The flags in `KUBELET_EXTRA_ARGS`, and the file that sets it.
pub fn extra_args(files: &impl Disk) -> Option<(&'static str, Arguments)> {
    EXTRA_ARGS_FILES.into_iter().rev().find_map(|path| {
        let words = Part::read(files, path).values("KUBELET_EXTRA_ARGS").last()?.replace(['"', '\''], "");
        Some((path, Arguments::of_words(words.split_whitespace())))
    })
}

/// The flags that the user gives this node's kubelet, in either place.
pub fn flags(files: &impl Disk, node: &Node) -> Arguments {
    let extra = extra_args(files).map(|(_, flags)| flags.0).unwrap_or_default();
    Arguments([node.registration.kubelet_extra_args.0.clone(), extra].concat())
}

pub(super) fn plan_drop_in(files: &impl Disk, unit: &Unit) -> Result<Plan> {
    let mut plan = Plan::default();
    if let Some(text) = wanted(files, &unit.file)? {
        let is_read = unit.drop_ins.iter().any(|path| path == KUBELET_DROP_IN);
        plan.push(Step::file(KUBELET_DROP_IN, text, Mode::Public)).push((!is_read).then_some(Step::UnitsReloaded));
    }
    Ok(plan)
}

pub(super) fn plan(files: &impl Disk, unit: &Unit) -> Result<Plan> {
    let mut plan = plan_drop_in(files, unit)?;
    let is_new = !files.exists(KUBELET_CONFIG);
    if runs_bare(files, unit) {
        plan.push(Step::Service(if is_new { Verb::Stop } else { Verb::Restart }, KUBELET));
    }
    let stale =
        CHECKPOINTS.iter().filter(|_| is_new).map(|name| Step::Absent(Path::new(layout::KUBELET_DIR).join(name)));
    plan.0.extend(stale);
    Ok(plan)
}

pub(super) fn revert(files: &Observed, was_enabled_by_kadm: bool) -> Result<Plan> {
    let unit = files.unit(KUBELET)?;
    let has_own = files.exists(KUBELET_DROP_IN);
    // With no flag, the next boot's kubelet would serve this machine's logs to anybody.
    let would_be_bare = has_own && !is_configured(files, &parts(files, &unit.file).iter().collect::<Vec<_>>());
    let mut plan =
        Plan::from_iter((was_enabled_by_kadm || would_be_bare).then_some(Step::Service(Verb::Disable, KUBELET)));
    if has_own {
        plan.push(Step::absent(KUBELET_DROP_IN)).push(Step::UnitsReloaded);
    }
    Ok(plan)
}

#[cfg(test)]
mod tests {
    use kadm_host::Files;

    use super::*;

    const UNIT: &str = "/usr/lib/systemd/system/kubelet.service";
    const BARE: (&str, &str) = (UNIT, "[Service]\nExecStart=/opt/bin/kubelet\n");
    const WHOLE: &str =
        "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet \\\n# why\n  --kubeconfig=/etc/kubernetes/kubelet.conf\n";

    fn machine(contents: &[(&str, &str)]) -> (tempfile::TempDir, Files) {
        let root = tempfile::tempdir().unwrap();
        let files = Files::under(root.path());
        contents.iter().for_each(|(path, text)| files.write(path, text.as_bytes(), Mode::Public).unwrap());
        (root, files)
    }

    fn program(contents: &[(&str, &str)]) -> std::result::Result<Option<String>, String> {
        let text = wanted(&machine(contents).1, UNIT).map_err(|error| error.0.message)?;
        Ok(text.and_then(|text| Some(text.rsplit_once("ExecStart=")?.1.split(' ').next()?.into())))
    }

    #[test]
    fn the_drop_in_is_written_unless_one_that_will_stay_does_its_job() {
        assert_eq!(program(&[BARE]), Ok(Some("/opt/bin/kubelet".into())));
        let packaged = ("/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf", WHOLE);
        assert_eq!(program(&[BARE, packaged]), Ok(Some("/usr/bin/kubelet".into())));
        assert_eq!(program(&[BARE, ("/etc/systemd/system/kubelet.service.d/20-own.conf", WHOLE)]), Ok(None));
        let by_variable = (UNIT, "[Service]\r\nEnvironmentFile=-/etc/k.env\r\nExecStart=/bin/kubelet ${ARGS}\r\n");
        let variables = ("/etc/k.env", "ARGS=\"--v=2 \\\n--kubeconfig=/etc/kubernetes/kubelet.conf\"\n");
        assert_eq!(program(&[by_variable, variables]), Ok(None));
        assert_eq!(program(&[by_variable]), Ok(Some("/bin/kubelet".into())));
    }

    #[test]
    fn a_later_drop_in_that_would_undo_it_is_named() {
        let (path, text) =
            ("/etc/systemd/system/kubelet.service.d/override.conf", "[Service]\nExecStart=\nExecStart=/bin/kubelet");
        assert_eq!(program(&[BARE, (path, text)]), Err(format!("{path} starts the kubelet without {KUBELET_CONF}")));
        assert!(program(&[BARE, (path, &format!("{text} $KUBELET_KUBECONFIG_ARGS"))]).is_ok_and(|it| it.is_some()));
        assert!(program(&[BARE, (path, "[Service]\nNice=1\n")]).is_ok_and(|it| it.is_some()));
    }

    #[test]
    fn the_later_file_has_the_last_word_on_extra_args() {
        let debian =
            (EXTRA_ARGS_FILES[0], "# KUBELET_EXTRA_ARGS=--v=9\nKUBELET_EXTRA_ARGS=\"--node-ip 10.0.0.1 --v=2\"\n");
        let (path, flags) = extra_args(&machine(&[debian]).1).unwrap();
        assert_eq!((path, flags.get("node-ip"), flags.get("v")), (debian.0, Some("10.0.0.1"), Some("2")));
        let both = machine(&[debian, (EXTRA_ARGS_FILES[1], "KUBELET_EXTRA_ARGS=\n")]);
        assert_eq!(extra_args(&both.1), Some((EXTRA_ARGS_FILES[1], Arguments::default())));
    }
}
