//! The connection to one member.

use std::{io, sync::Arc, time::Duration};

use hyper_util::rt::TokioIo;
use kube::client::ConfigExt;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsConnector, rustls::pki_types::ServerName};
use tonic::transport::Channel;

use crate::{Credentials, Error, Result, Trust, connect, error::root_cause};

/// It is made when first used, and made again when lost.
pub fn lazy(url: &str, trust: Trust<'_>, credentials: &Credentials) -> Result<Channel> {
    let failed = |cause: String| Error::Setup { server: url.into(), cause };
    let config = connect::config(url, trust, credentials)?;
    let (uri, authority) = (&config.cluster_url, Channel::from_static("http://etcd"));
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    let address = (host.clone(), uri.port_u16().unwrap_or(kadm_config::layout::ETCD_CLIENT_PORT));
    let dial = move || {
        let address = address.clone();
        // A starved machine is slow to answer, but its kernel still takes the connection.
        async move {
            timeout(Duration::from_secs(3), TcpStream::connect(address))
                .await?
                .and_then(|stream| stream.set_nodelay(true).map(|()| stream))
        }
    };
    if uri.scheme_str() == Some("http") {
        return Ok(authority.connect_with_connector_lazy(tower::service_fn(move |_| {
            let stream = dial();
            async move { stream.await.map(TokioIo::new) }
        })));
    }
    let mut tls = config.rustls_client_config().map_err(|error| failed(root_cause(&error)))?;
    tls.alpn_protocols = vec![b"h2".into()];
    let (tls, name) =
        (TlsConnector::from(Arc::new(tls)), ServerName::try_from(host).map_err(|it| failed(it.to_string()))?);
    Ok(authority.connect_with_connector_lazy(tower::service_fn(move |_| {
        let (stream, tls, name) = (dial(), tls.clone(), name.clone());
        async move { io::Result::Ok(TokioIo::new(tls.connect(name, stream.await?).await?)) }
    })))
}
