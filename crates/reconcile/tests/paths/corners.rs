//! Paths that start from an unusual node, or that cross another.

use kadm_config::{Version, layout};
use kadm_discovery::configuration::{self, stored};
use kadm_plan::{Disk, Kind, Locator, Mode, systemd::KUBELET};
use kadm_state::{NodeSpec, Phase, change::Journal, record::Record};

use crate::{HOSTED, STATIC, flag, more_pods, node::POISON, specs, world::World};

/// The world after the first step whose description holds `words`.
fn stopped_at(start: &World, spec: &NodeSpec, words: &str) -> World {
    start.reconcile(spec).stops.into_iter().find(|(step, _)| step.contains(words)).unwrap().1
}

#[test]
fn a_restore_enables_a_kubelet_that_was_fenced() {
    let mut fenced = STATIC.clone();
    fenced.nodes[0].units.get_mut(KUBELET).unwrap().enabled = false;
    assert!(fenced.after(&specs::restore).node().units[KUBELET].enabled);
}

#[test]
fn systemd_reads_a_new_drop_in_before_the_kubelet_starts() {
    const UNIT: &str = "/usr/lib/systemd/system/kubelet.service";
    for (is_enabled, runs_bare) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut world = World::new();
        let (node, now) = (&mut world.nodes[0], world.now);
        node.disk.write(UNIT, "[Service]\nExecStart=/usr/bin/kubelet\n", now);
        node.disk.write("/proc/7/cmdline", "/usr/bin/kubelet\0", now);
        node.disk.write(layout::KUBELET_CONFIG, "", now);
        let unit = node.units.get_mut(KUBELET).unwrap();
        (unit.file, unit.enabled, unit.main_process) = (UNIT.into(), is_enabled, runs_bare.then_some(7));
        let changes = world.run(&specs::init(&world, false), false).changes;
        let after_drop_in = changes.iter().skip_while(|it| !it.ends_with(layout::KUBELET_DROP_IN));
        let before_start = Vec::from_iter(after_drop_in.take_while(|it| *it != "Restart kubelet.service"));
        let reloads = before_start.iter().filter(|it| it.contains("systemd's units"));
        assert_eq!(reloads.count(), 1, "{is_enabled}, {runs_bare}: {before_start:?}");
    }
}

#[test]
fn a_snapshot_from_before_an_upgrade_blocks_no_other_node() {
    let stopped = stopped_at(&HOSTED, &specs::upgrade(&HOSTED, &HOSTED, Version::new(34, 3)), "a snapshot");
    let holder =
        |it: &World| it.api.get(&stored::locator()).unwrap()["metadata"]["annotations"]["kadm/changed-by"].take();
    assert_eq!(holder(&stopped), "cp1");
    assert!(holder(&stopped.after(&specs::restore)).is_null());
}

#[test]
fn a_later_phase_is_held_to_the_range_of_the_earlier_ones() {
    let mut first = specs::init(&World::new(), false);
    first.record.cluster_mut().config.networking.pod_subnet = "10.40.0.0/16".parse().ok();
    let started = stopped_at(&World::new(), &first, "kubeadm-config");
    let mut later = NodeSpec { phases: vec![Phase::Addons.into(), Phase::Commit.into()], ..first };
    later.record.cluster_mut().config.networking.pod_subnet = "10.50.0.0/16".parse().ok();
    let run = started.reconcile(&later);
    assert!(run.outcome.unwrap_err().to_string().contains("podSubnet 10.40.0.0/16"));
    assert_eq!(run.changes, [""; 0]);
}

#[test]
fn a_change_that_is_rolled_back_leaves_the_agents_their_rights() {
    let plain = World { protections: Default::default(), ..World::new() }.after(&|it| specs::init(it, false));
    let start = plain
        .after(&|it| specs::apply(it, &plain, |it| it.cluster_mut().kubelet.0["serverTLSBootstrap"] = true.into()));
    let may_approve = |it: &World| it.api.objects.values().any(|it| it.to_string().contains("kubelet-serving"));
    let bad = |it: &mut Record| {
        it.cluster_mut().config.scheduler.extra_args = flag(&format!("--{POISON}=1"));
    };
    let run = start.run(&specs::apply(&start, &plain, bad), false);
    assert_eq!((run.outcome.is_ok(), may_approve(&start), may_approve(&run.end)), (false, true, true));
    assert!(!may_approve(&start.after(&|it| specs::apply(it, &plain, |_| {}))));
}

#[test]
fn a_damaged_journal_still_takes_a_change_back() {
    let mut stopped = stopped_at(&STATIC, &specs::apply(&STATIC, &STATIC, crate::change), "kube-apiserver.yaml");
    stopped.nodes[0].disk.write("/var/lib/kadm/change.json", "{", stopped.now);
    stopped.after(&|it| specs::apply(it, &STATIC, |_| {})).assert_is_like(&STATIC, "the damage");
}

#[test]
fn a_rollback_keeps_the_modes_of_files() {
    let stopped = stopped_at(&STATIC, &specs::apply(&STATIC, &STATIC, more_pods), layout::KUBELET_CONFIG);
    let back = Journal::load(&stopped.node().disk).unwrap().rollback(&stopped.node().disk).unwrap();
    assert_eq!(
        Vec::from_iter(back.files().map(|(path, _, mode)| (path, mode))),
        [(layout::KUBELET_CONFIG, Mode::Public)]
    );
}

#[test]
fn a_dry_run_shows_no_variable_that_the_kubelet_loses() {
    let mut start = STATIC.clone();
    let flags = start.node().disk.text_or_empty(layout::KUBELET_FLAGS);
    start.nodes[0].disk.write(layout::KUBELET_FLAGS, flags + "ACCESS=\"hush\"\n", start.now);
    let said = start.dry_run(&specs::apply(&start, &start, |_| {}));
    assert!(said.contains(layout::KUBELET_FLAGS) && !said.contains("hush"), "{said}");
}

#[test]
fn a_node_that_catches_up_undoes_no_later_change() {
    let both = HOSTED.on_second_node().after(&specs::join);
    let catching_up = specs::apply(&both, &both, |_| {});
    let overtaken = both.on_first_node().after(&|it| specs::apply(it, &HOSTED, more_pods)).on_second_node();
    let mark = overtaken.api.get(&Locator::node("cp2")).unwrap()["metadata"]["annotations"]["kadm/pending"].take();
    let (_, writes) = overtaken.observe(|seen| {
        Ok((
            configuration::upload(&catching_up, seen)?.lacking(seen)?.is_change(),
            configuration::caught_up(&catching_up, seen)?.is_some(),
        ))
    });
    assert_eq!((mark, writes.unwrap()), ("kadm apply".into(), (false, false)));
}

#[test]
fn a_kubelet_file_that_cannot_be_written_takes_no_upgrade_back() {
    let mut start = HOSTED.clone();
    start.nodes[0].disk.write(layout::KUBELET_CONFIG, "maxPods: 1", start.now);
    start.unwritable = Some(layout::KUBELET_CONFIG);
    let run = start.run(&specs::upgrade(&start, &start, Version::new(34, 3)), false);
    assert_eq!(run.outcome.map_err(|error| error.0.kind), Err(Kind::Host));
    assert!(run.end.runs(kadm_config::Component::ApiServer).contains("v1.34.3"));
}
