//! The control socket. It is in a folder that only root can enter.

use std::{io, path::Path, sync::Arc, time::Duration};

use kadm_config::layout::AGENT_SOCKET;
use kadm_host::Files;
use kadm_plan::{
    Error, Kind, Result,
    agent::{Command, PROTOCOL, Request},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
};

use crate::shared::Shared;

pub fn listen(files: &Files) -> Result<UnixListener> {
    let path = Path::new(AGENT_SOCKET);
    files.make_private_folder(path.parent().unwrap_or(path))?;
    files.remove(path)?;
    UnixListener::bind(path)
        .map_err(|error| Error::new(Kind::Host, format!("cannot listen on {AGENT_SOCKET}: {error}")))
}

pub async fn serve(listener: UnixListener, shared: &Arc<Shared>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(converse(stream, Arc::clone(shared)))),
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn converse(mut stream: UnixStream, shared: Arc<Shared>) -> io::Result<()> {
    let mut line = String::new();
    BufReader::new((&mut stream).take(1 << 16)).read_line(&mut line).await?;
    // A request that is not understood gets the status too, which tells the client what this agent speaks.
    let command = serde_json::from_str::<Request>(&line)
        .ok()
        .filter(|request| request.protocol == PROTOCOL)
        .map(|request| request.command);
    let status = serde_json::to_string(&shared.status())? + "\n";
    let (components, reason) = match command {
        Some(Command::Hold { components, reason }) => (components, Some(reason)),
        Some(Command::Queue) => (vec![kadm_config::Component::ApiServer], None),
        Some(Command::Status) | None => return stream.write_all(status.as_bytes()).await,
    };
    let change = |change: &dyn Fn(&mut crate::shared::Demand)| {
        components.iter().filter_map(|it| shared.posts.get(it)).for_each(|post| post.demand.send_modify(change));
    };
    change(&|demand| match &reason {
        Some(reason) => demand.holds.push(reason.clone()),
        None => demand.queues += 1,
    });
    if stream.write_all(status.as_bytes()).await.is_ok() {
        let _ = stream.read_u8().await;
    }
    change(&|demand| match demand.holds.iter().position(|held| Some(held) == reason.as_ref()) {
        Some(position) => drop(demand.holds.remove(position)),
        None => demand.queues = demand.queues.saturating_sub(1),
    });
    Ok(())
}
