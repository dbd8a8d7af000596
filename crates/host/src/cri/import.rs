//! CRI cannot load an archive, so each runtime's own tool does.

use std::time::Duration;

use kadm_config::CriSocket;

use kadm_plan::Result;

use crate::{error::failure, process};

const DEADLINE: Duration = Duration::from_secs(3600);

/// Loads an OCI or Docker archive into the runtime at `socket`.
pub async fn import(socket: &CriSocket, archive: &str) -> Result<()> {
    let version = super::Runtime::at(socket).version().await?;
    let runtime = version.split(' ').next().unwrap_or_default();
    let address = socket.path().display().to_string();
    let (program, arguments) = match runtime {
        "containerd" => {
            ("ctr", vec!["--address", &address, "--namespace", "k8s.io", "images", "import", "--", archive])
        }
        "cri-o" => ("podman", vec!["load", "--input", archive]),
        "docker" => ("docker", vec!["load", "--input", archive]),
        other => return Err(failure(format!("kadm knows no tool that loads an archive into {other}"))),
    };
    if process::find(program).is_none() {
        return Err(failure(format!("loading an archive into {runtime} takes `{program}`; install it")));
    }
    process::output_within(DEADLINE, program, &arguments).await.map(drop)
}
