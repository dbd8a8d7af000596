//! How the runtime is set up, by its own account.

use kadm_config::CgroupDriver;
use kadm_plan::{Disk, cri::CniFolders};
use serde_json::Value;

use super::{QUICK, Runtime, messages};
use crate::{Files, process};

impl Runtime {
    /// Null if the runtime gives none.
    async fn settings(&self) -> Value {
        let status = self.call("RuntimeService/Status", messages::StatusRequest { verbose: true }, QUICK).await;
        status
            .ok()
            .and_then(|status: messages::StatusResponse| serde_json::from_str(status.info.get("config")?).ok())
            .unwrap_or_default()
    }

    /// The driver that the runtime announces over CRI. A kubelet follows that, whatever its own setting says.
    async fn announced_cgroup_driver(&self) -> Option<CgroupDriver> {
        let config: messages::RuntimeConfigResponse =
            self.call("RuntimeService/RuntimeConfig", messages::Empty {}, QUICK).await.ok()?;
        Some(if config.linux?.cgroup_driver == 0 { CgroupDriver::Systemd } else { CgroupDriver::Cgroupfs })
    }

    /// The driver, and whether it is announced.
    pub async fn cgroup_driver(&self) -> Option<(CgroupDriver, bool)> {
        if let Some(driver) = self.announced_cgroup_driver().await {
            return Some((driver, true));
        }
        let settings = self.settings().await;
        let default = settings["containerd"]["defaultRuntimeName"].as_str()?;
        let systemd = settings["containerd"]["runtimes"][default]["options"]["SystemdCgroup"] == true
            || settings["systemdCgroup"] == true;
        Some((if systemd { CgroupDriver::Systemd } else { CgroupDriver::Cgroupfs }, false))
    }

    /// Only containerd says.
    pub async fn cni_folders(&self) -> Option<CniFolders> {
        cni_folders(&self.settings().await)
    }

    /// The pause image that the runtime really uses, when it says.
    pub async fn sandbox_image(&self) -> Option<String> {
        match self.settings().await["sandboxImage"].as_str().filter(|image| !image.is_empty()) {
            Some(image) => Some(image.into()),
            None => self.pinned_sandbox_image().await,
        }
    }

    /// containerd 2 keeps it out of CRI. Its program prints the settings that its files give.
    async fn pinned_sandbox_image(&self) -> Option<String> {
        let server = tokio::net::UnixStream::connect(self.socket.path()).await.ok()?.peer_cred().ok()?.pid()?;
        let (files, program) = (Files::default(), format!("/proc/{server}/exe"));
        files.read_text(format!("/proc/{server}/comm")).ok()?.filter(|name| name.trim() == "containerd")?;
        let words = process::command_line(server.cast_unsigned());
        let arguments: Vec<_> = words.iter().skip(1).map(String::as_str).chain(["config", "dump"]).collect();
        let dump = process::output_within(QUICK, &program, &arguments).await.ok()?;
        let quoted = dump.lines().find_map(|line| line.trim().strip_prefix("sandbox = "))?;
        Some(quoted.trim_matches(['\'', '"']).to_owned()).filter(|image| !image.is_empty())
    }
}

/// containerd has `binDir` up to 2.0, and from 2.1 on leaves that empty for `binDirs`.
fn cni_folders(settings: &Value) -> Option<CniFolders> {
    let cni = &settings["cni"];
    let given = cni["binDirs"].as_array().into_iter().flatten().chain([&cni["binDir"]]).filter_map(Value::as_str);
    let plugins: Vec<_> = given.filter(|folder| !folder.is_empty()).map(str::to_owned).collect();
    Some(CniFolders { configuration: cni["confDir"].as_str().filter(|_| !plugins.is_empty())?.into(), plugins })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_containerd_names_its_plugins_folders_in_its_own_way() {
        let plugins = |cni: Value| cni_folders(&json!({"cni": cni})).map(|it| it.plugins.join(" "));
        assert_eq!(plugins(json!({"binDir": "/a", "confDir": "/c"})).as_deref(), Some("/a"));
        assert_eq!(plugins(json!({"binDir": "", "binDirs": ["/a", "/b"], "confDir": "/c"})).as_deref(), Some("/a /b"));
        assert_eq!(plugins(Value::Null), None);
    }
}
