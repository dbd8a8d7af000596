//! Carries each step out on the machine or the cluster. It makes no choice.

use std::{path::Path, time::Duration};

use kadm_backup::{Series, Source, Uploads};
use kadm_clients::{agent, etcd};
use kadm_host::{cri, kernel, mounts, process, routing, systemd};
use kadm_plan::{
    Client, Disk, Error, Kind, Locator, Mode, Patch, Result, Step, cause::PULL_REMEDY, cri::Container, etcd::Change,
};
use kadm_state::etcd::{LEAD_KEY, LEAD_PAUSE};

use super::context::{Live, blocking};

const UPGRADE_SNAPSHOTS: usize = 2;

pub async fn perform(live: &Live, step: &Step, client: Client) -> Result<()> {
    let files = &live.files;
    match step {
        Step::File { path, content, mode, .. } => files.write(path, content, *mode),
        Step::KeyPair(_) => files.write_together(&step.files()),
        Step::Program { from, to } => {
            let (files, from, to) = (files.clone(), from.clone(), to.clone());
            blocking(move || files.write(to, &files.read_whole(from)?.unwrap_or_default(), Mode::Program)).await
        }
        Step::Extracted { from, span, to } => files.extract(from, *span, to),
        Step::Copied { from, to, lock, limit } => {
            let (files, from, to, lock) = (files.clone(), from.clone(), to.clone(), lock.clone());
            let copy = tokio::time::timeout(*limit, blocking(move || files.copy_tree_once_unlocked(&from, &to, &lock)));
            copy.await.map_err(|_| Error::new(Kind::Host, "its owner did not stop"))?
        }
        Step::Bundled { recipe, to, mode } => {
            let (recipe, to, mode) = (recipe.clone(), to.clone(), *mode);
            blocking(move || kadm_bundle::create(&recipe, &to, mode)).await
        }
        Step::Fetched { from, file, to, mode } => {
            let (files, from, file, to, mode) = (files.clone(), from.clone(), file.clone(), to.clone(), *mode);
            blocking(move || kadm_bundle::fetch(&files, &from, &file, &to, mode)).await
        }
        Step::PrivateFolder(path) => files.make_private_folder(path),
        Step::Appended(path, lines) => files.append(path, lines),
        Step::Owned(it) if !files.exists(&it.path) => Ok(()),
        Step::Owned(it) => files.give(&it.path, it.user, it.group, it.mode),
        Step::Link { path, target } => files.link(path, Path::new(target)),
        Step::AbsentIfEmpty(path) if !files.list(path)?.is_empty() => Ok(()),
        Step::Absent(path) | Step::AbsentIfEmpty(path) => {
            files.remove(path)?.iter().for_each(|mount| {
                tracing::warn!("{} is a mount point, so it and what is in it were left alone", mount.display())
            });
            Ok(())
        }
        Step::Swapped(first, second) => files.swap(first, second),
        Step::Unmounted(path, flags) => mounts::unmount(path, flags),
        Step::Service(verb, name) => systemd::change(*verb, name).await,
        Step::UnitsReloaded => systemd::reload().await,
        Step::Sysctl(name, value) => kernel::set_sysctl(name, value),
        Step::SysctlsLoaded(names) => kernel::load_sysctls(names).await,
        Step::Module(module, is_wanted) => kernel::set_module(module.name, *is_wanted).await,
        Step::NoBridge(name) => routing::remove_interface(name).await,
        Step::Route(range, gateway) => routing::set_route(*range, *gateway).await,
        Step::Ruleset(chains) => kadm_host::nftables::set(chains.as_deref()).await,
        Step::Rule(rule, is_wanted) => routing::set_rule(*rule, *is_wanted).await,
        Step::Image(image, login) => live.runtime().pull(image, login.as_ref()).await.map_err(|error| {
            Error::new(Kind::Preflight, format!("[ERROR ImagePull]: cannot pull {image}"))
                .details([error.0.message])
                .remedy(PULL_REMEDY)
        }),
        Step::Imported { archive, image } => cri::import(&live.socket, archive, image.is_some()).await,
        Step::NoPod(pod) => live.runtime().remove_pod(&pod.id).await,
        Step::Stopped(container, grace) => live.runtime().stop(container, *grace).await,
        Step::StoppedUnseen(server, clients) => {
            let id = |it: &Container| process::in_container(&it.id, it.component.name());
            match (id(server), clients.iter().filter_map(id).collect::<Vec<_>>()) {
                (Some(server), clients) if !clients.is_empty() => process::stop_unseen(server, &clients).await,
                _ => Ok(()),
            }
        }
        Step::Object(locator, object) | Step::NewObject(locator, object) => {
            Ok(live.api(client)?.patch(locator, Patch::Apply, object).await.map(drop)?)
        }
        Step::Created(object) => Ok(live.api(client)?.create(&Locator::of(object).all, object).await.map(drop)?),
        Step::Patched(locator, kind, patch) => Ok(live.api(client)?.patch(locator, *kind, patch).await.map(drop)?),
        Step::Subresource(locator, part, patch) => {
            Ok(live.api(client)?.patch_subresource(locator, part, patch).await?)
        }
        Step::NoObject(locator) => Ok(live.api(client)?.delete(locator, None).await.map(drop)?),
        Step::Evicted(pod) => Ok(live.api(client)?.evict(pod).await?),
        Step::NoDeadPod(locator) => Ok(live.api(client)?.delete(locator, Some(0)).await.map(drop)?),
        Step::Etcd(url, change) => change_etcd(live, url, change).await,
        Step::Snapshot => Series::Upgrade.extend(files, &live.member()?, UPGRADE_SNAPSHOTS).await.map(drop),
        Step::Backup { path, with_keys } => {
            let record = live.member()?;
            let source = Source::find(files, &record).await?;
            match path {
                Some(path) => source.save(*with_keys, path).await,
                None => source.stream(*with_keys, "standard output", &mut std::io::stdout()).await,
            }
        }
        Step::Upload => Uploads::of(files, &live.member()?)?.add(Series::Manual).await.map(drop),
        Step::Hold(components, reason) => {
            agent::hold(components, reason).await.map(|hold| live.kept().holds.push(hold))
        }
        Step::Queue => agent::queue().await.map(|hold| live.kept().holds.push(hold)),
        Step::Release => {
            live.kept().holds.clear();
            Ok(())
        }
        _ => Err(Error::new(Kind::Host, "a step that only orders others was taken for a change")),
    }
}

async fn change_etcd(live: &Live, url: &str, change: &Change) -> Result<()> {
    let control_plane = live.member()?.control_plane;
    let client = etcd::at(&live.files, &control_plane, url)?;
    let client = match change {
        // A member serves nothing while it rewrites its file, which takes about a second for each 100 MB.
        Change::Compact(_) | Change::Defragment(_) => client.with_deadline(Duration::from_secs(600)),
        Change::Remove(_) | Change::Move(..) | Change::Put(..) => {
            client.with_timeout(control_plane.node.timeouts.etcd_call.0)
        }
        _ => client.with_deadline(Duration::from_secs(9)),
    };
    if let (Change::Lead(member), true) = (change, control_plane.cluster.kadm.agent) {
        // A full etcd takes no write, and then the API servers have none to lose either.
        if client.change(&Change::Put(LEAD_KEY, member.label().into())).await.is_ok() {
            tokio::time::sleep(LEAD_PAUSE / 2).await;
        }
    }
    let is_done = |message: String| match change {
        // A try that timed out may have worked.
        Change::Remove(_) => message.contains("member not found"),
        _ => message.contains("has been compacted"),
    };
    Ok(client.change(change).await.or_else(|error| if is_done(error.to_string()) { Ok(()) } else { Err(error) })?)
}
