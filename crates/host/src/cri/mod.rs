//! The container runtime, which knows what really runs when the API does not.

mod import;
mod messages;
mod settings;

use std::time::{Duration, Instant};

use hyper_util::rt::TokioIo;
pub use import::import;
use jiff::Timestamp;
use kadm_config::{Component, CriSocket, Login};
use kadm_plan::{
    Result,
    cri::{Container, Exit, Hosting, INCARNATION, Sandbox, State},
};
use messages::{Empty, Image, Named};
use tonic::{Code, transport::Channel};

use crate::{Files, error::failure};

const QUICK: Duration = Duration::from_secs(5);
const SLOW: Duration = Duration::from_secs(60);
const PULL: Duration = Duration::from_secs(30 * 60);

/// A connection that is made when first used, and made again when lost.
#[derive(Clone)]
pub struct Runtime {
    socket: CriSocket,
    channel: Channel,
}

fn time(nanoseconds: i64) -> Timestamp {
    Timestamp::from_nanosecond(nanoseconds.into()).unwrap_or_default()
}

impl Runtime {
    pub fn at(socket: &CriSocket) -> Self {
        let path = socket.path().to_owned();
        let connector = tower::service_fn(move |_| {
            let path = path.clone();
            async move { tokio::net::UnixStream::connect(path).await.map(TokioIo::new) }
        });
        let channel = Channel::from_static("http://localhost").connect_with_connector_lazy(connector);
        Self { socket: socket.clone(), channel }
    }

    async fn call<Q, A>(&self, method: &str, request: Q, deadline: Duration) -> Result<A>
    where
        Q: prost::Message + 'static,
        A: prost::Message + Default + 'static,
    {
        let socket = &self.socket;
        let down = |cause: &str| {
            let remedy = "start the runtime (`systemctl start containerd`), or give `kadm init` or `kadm join` its socket with --cri-socket";
            failure(format!("the container runtime at {socket} does not answer: {cause}")).remedy(remedy)
        };
        let call = async {
            let path = format!("/runtime.v1.{method}").try_into().map_err(|_| tonic::Status::internal("bad method"))?;
            let mut client = tonic::client::Grpc::new(self.channel.clone()).max_decoding_message_size(16 << 20);
            client.ready().await.map_err(|error| tonic::Status::unavailable(error.to_string()))?;
            client.unary(tonic::Request::new(request), path, tonic_prost::ProstCodec::default()).await
        };
        match tokio::time::timeout(deadline, call).await {
            Ok(Ok(answer)) => Ok(answer.into_inner()),
            Ok(Err(status)) if status.code() == Code::Unimplemented => Err(failure(format!("the container runtime at {socket} does not serve CRI v1"))
 .remedy("remove \"cri\" from disabled_plugins in /etc/containerd/config.toml, then `systemctl restart containerd`")),
            Ok(Err(status)) if status.code() == Code::Unavailable => {
                Err(down(status.message()))
            }
            Ok(Err(status)) => Err(failure(status.message())),
            Err(_) => Err(down(&format!("no answer within {deadline:?}"))),
        }
    }

    /// The runtime's name and version.
    pub async fn version(&self) -> Result<String> {
        let answer: messages::VersionResponse = self.call("RuntimeService/Version", Empty {}, QUICK).await?;
        Ok(format!("{} {}", answer.runtime_name, answer.runtime_version))
    }

    pub async fn has_image(&self, image: &str) -> Result<bool> {
        let found: Image =
            self.call("ImageService/ImageStatus", Image { image: Some(Named { name: image.into() }) }, QUICK).await?;
        Ok(found.image.is_some())
    }

    pub async fn pull(&self, image: &str, login: Option<&Login>) -> Result<()> {
        let auth = login.map(|it| messages::Auth { username: it.user.clone(), password: it.password.expose().into() });
        self.call(
            "ImageService/PullImage",
            messages::PullRequest { image: Some(Named { name: image.into() }), auth },
            PULL,
        )
        .await
        .map(|Empty {}| ())
    }

    async fn sandboxes(&self) -> Result<Vec<messages::Sandbox>> {
        self.call("RuntimeService/ListPodSandbox", Empty {}, QUICK).await.map(|list: messages::Sandboxes| list.items)
    }

    /// The control plane's containers on this node, running or not, the newest first.
    pub async fn control_plane(&self) -> Result<Vec<Container>> {
        let containers: messages::Containers = self.call("RuntimeService/ListContainers", Empty {}, QUICK).await?;
        let sandboxes = self.sandboxes().await?;
        let describe = |container: messages::Container| {
            let metadata = container.metadata?;
            let component = Component::named(&metadata.name)?;
            let sandbox = sandboxes.iter().find(|sandbox| sandbox.id == container.sandbox_id)?;
            let pod = sandbox.metadata.as_ref().filter(|pod| pod.namespace == "kube-system")?;
            let from_file =
                sandbox.annotations.get("kubernetes.io/config.source").is_some_and(|source| source == "file");
            let hosting = match from_file {
                true if pod.name.starts_with(&component.standby_name()) => Hosting::Standby,
                true => Hosting::Static,
                false if pod.name.starts_with(&component.workload_name()) => Hosting::SelfHosted,
                false => return None,
            };
            Some(Container {
                id: container.id,
                component,
                hosting,
                state: [State::Created, State::Running]
                    .get(usize::try_from(container.state).ok()?)
                    .copied()
                    .unwrap_or(State::Exited),
                created: time(container.created_at),
                restarts: metadata.attempt,
                pod: Sandbox { id: sandbox.id.clone(), name: pod.name.clone() },
                pod_uid: pod.uid.clone(),
                incarnation: sandbox.annotations.get(INCARNATION).cloned(),
            })
        };
        let mut found: Vec<_> = containers.items.into_iter().filter_map(describe).collect();
        found.sort_by_key(|container| std::cmp::Reverse(container.created));
        Ok(found)
    }

    /// How a container of this name has ended, if one that was made after `since` has.
    pub async fn exit_of(&self, name: &str, since: Timestamp) -> Result<Option<Exit>> {
        let all: messages::Containers = self.call("RuntimeService/ListContainers", Empty {}, QUICK).await?;
        let has_ended = |it: &messages::Container| it.state > 1 && time(it.created_at) >= since;
        match all.items.iter().find(|it| has_ended(it) && it.metadata.as_ref().is_some_and(|own| own.name == name)) {
            Some(container) => self.exit(&container.id).await.map(Some),
            None => Ok(None),
        }
    }

    /// The end of a container's log, with its exit if it has ended.
    pub async fn exit(&self, id: &str) -> Result<Exit> {
        let request = Named { name: id.into() };
        let answer: messages::ContainerStatusResponse =
            self.call("RuntimeService/ContainerStatus", request, QUICK).await?;
        let status = answer.status.unwrap_or_default();
        let text = Files::default().tail(&status.log_path, 128 << 10).unwrap_or_default();
        // Each line is `TIME STREAM FLAG TEXT`.
        let mut log: Vec<String> =
            text.lines().filter_map(|line| Some(line.splitn(4, ' ').nth(3)?.to_owned())).collect();
        if !status.message.is_empty() || status.reason == "OOMKilled" {
            log.push(format!("Error: {} {}", status.reason, status.message));
        }
        Ok(Exit { code: status.exit_code, log })
    }

    /// Asks a container to end, and kills it after `grace`.
    pub async fn stop(&self, container: &Container, grace: Duration) -> Result<()> {
        let request =
            messages::StopContainerRequest { id: container.id.clone(), timeout: grace.as_secs().cast_signed() };
        self.call("RuntimeService/StopContainer", request, SLOW + grace).await.map(|Empty {}| ())
    }

    pub async fn pods(&self) -> Result<Vec<Sandbox>> {
        Ok(self
            .sandboxes()
            .await?
            .into_iter()
            .map(|sandbox| Sandbox { id: sandbox.id, name: sandbox.metadata.unwrap_or_default().name })
            .collect())
    }

    pub async fn remove_pod(&self, id: &str) -> Result<()> {
        // A runtime refuses to remove a container that it is just starting.
        let give_up = Instant::now() + 2 * QUICK;
        loop {
            match self.stop_and_remove(id).await {
                Err(error) if error.0.remedy.is_none() && Instant::now() < give_up => {
                    tokio::time::sleep(QUICK / 25).await
                }
                outcome => return outcome,
            }
        }
    }

    async fn stop_and_remove(&self, id: &str) -> Result<()> {
        for method in ["RuntimeService/StopPodSandbox", "RuntimeService/RemovePodSandbox"] {
            let Empty {} = self.call(method, Named { name: id.into() }, SLOW).await?;
        }
        Ok(())
    }
}
