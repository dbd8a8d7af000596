use futures::future::join_all;
use kadm_config::{Logins, Node, documents::PullPolicy};
use kadm_engine::{Error, Kind, Result, Run, Step, cause::PULL_REMEDY};
use kadm_host::cri::Runtime;

use crate::is_ignored;

/// Pulls `images` as the node's policy says, and the pause image that the runtime really uses.
pub async fn pull_images(run: &Run, node: &Node, mut images: Vec<String>) -> Result<()> {
    let (runtime, registration) = (Runtime::at(&node.cri_socket), &node.registration);
    if registration.image_pull_policy == PullPolicy::Never {
        return Ok(());
    }
    if let Some(actual) = runtime.sandbox_image().await {
        images.iter_mut().filter(|image| image.contains("/pause:")).for_each(|pause| pause.clone_from(&actual));
    }
    // This run's logins may not be on the disk yet. Without any, kadm pulls as the kubelet would.
    let on_disk = run.files.read(kadm_config::layout::KUBELET_LOGINS).ok().flatten().unwrap_or_default();
    let on_disk = Logins::parse(&on_disk);
    let pull = async |image: &String| {
        let login = node.supplies.logins.for_image(image).or(on_disk.for_image(image)).cloned();
        let present = registration.image_pull_policy == PullPolicy::IfNotPresent
            && runtime.has_image(image).await.unwrap_or(false);
        if present { Ok(false) } else { run.apply(Step::Image(node.cri_socket.clone(), image.clone(), login)).await }
    };
    let mut failures = Vec::new();
    let at_once = if registration.image_pull_serial == Some(true) { 1 } else { images.len().max(1) };
    for batch in images.chunks(at_once) {
        let errors = join_all(batch.iter().map(pull)).await.into_iter().filter_map(Result::err);
        failures.extend(errors.map(|error| format!("{}: {}", error.0.message, error.0.details.join(" "))));
    }
    if failures.is_empty() || is_ignored(&registration.ignore_preflight_errors, "ImagePull") {
        failures.iter().for_each(|failure| run.warn(format!("[ImagePull] {failure}")));
        return Ok(());
    }
    let details = failures.iter().map(|failure| format!("[ERROR ImagePull]: {failure}"));
    Err(Error::new(Kind::Preflight, "some images cannot be pulled").details(details).remedy(PULL_REMEDY))
}
