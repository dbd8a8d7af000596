//! The client of the agent's control socket.

use std::time::Duration;

use kadm_config::{Component, layout};
use kadm_plan::{
    Error, Kind, Result,
    agent::{Command, PROTOCOL, Request, Status},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
};

/// While this lives, the agent does as it was asked. If the command dies, the agent notices and lets go.
pub struct Hold {
    _connection: BufReader<UnixStream>,
}

async fn send(command: Command) -> Result<(Status, Hold)> {
    let exchange = async {
        let mut connection = BufReader::new(UnixStream::connect(layout::AGENT_SOCKET).await?);
        let request = serde_json::to_string(&Request { protocol: PROTOCOL, command })? + "\n";
        connection.write_all(request.as_bytes()).await?;
        let mut answer = String::new();
        connection.read_line(&mut answer).await?;
        std::io::Result::Ok((serde_json::from_str::<Status>(&answer)?, Hold { _connection: connection }))
    };
    let outcome = tokio::time::timeout(kadm_host::load::stretched(Duration::from_secs(5)), exchange)
        .await
        .unwrap_or_else(|elapsed| Err(elapsed.into()));
    let (status, hold) = outcome.map_err(|error| {
        Error::new(Kind::Host, format!("the agent does not answer: {error}"))
            .remedy("see `systemctl status kadm-agent`")
    })?;
    if status.protocol != PROTOCOL {
        return Err(Error::new(
            Kind::Host,
            format!("the agent is kadm {}, which speaks another protocol", status.version),
        ));
    }
    Ok((status, hold))
}

pub async fn status() -> Result<Status> {
    Ok(send(Command::Status).await?.0)
}

pub async fn hold(components: &[Component], reason: &str) -> Result<Hold> {
    Ok(send(Command::Hold { components: components.into(), reason: reason.into() }).await?.1)
}

pub async fn queue() -> Result<Hold> {
    Ok(send(Command::Queue).await?.1)
}
