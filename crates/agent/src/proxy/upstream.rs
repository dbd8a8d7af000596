//! One control-plane node's health. A control-plane node that answers its clients is hardly ever asked, so thousands of
//! workers cost it little.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use kadm_clients::connect;
use kadm_cluster::Api;
use kadm_config::layout::KUBELET_CONF;
use kadm_host::Files;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

const DEADLINE: Duration = Duration::from_secs(3);
const AT_REST: Duration = Duration::from_secs(300);
const PAUSE: Duration = Duration::from_secs(1);
/// The pause between the checks of a control-plane node that stays down grows to this many times [`PAUSE`].
const LONGEST_PAUSE: u32 = 10;

pub struct Upstream {
    pub address: SocketAddr,
    healthy: AtomicBool,
    suspected: Notify,
    dropped: Notify,
    retired: Notify,
}

enum Fault {
    /// It is starting or stopping, and ends its connections by itself.
    Closed(String),
    /// It does not answer, or has lost etcd, so its clients would wait.
    Silent(String),
}

impl Upstream {
    pub fn start(address: SocketAddr, files: &Files, pool: watch::Receiver<Vec<Arc<Self>>>) -> Arc<Self> {
        let [suspected, dropped, retired] = [(); 3].map(|()| Notify::new());
        let upstream = Arc::new(Self { address, healthy: false.into(), suspected, dropped, retired });
        let (own, files) = (Arc::clone(&upstream), files.clone());
        tokio::spawn(async move {
            tokio::select! { () = own.monitor(&files, &pool) => {} () = own.retired.notified() => {} }
        });
        upstream
    }

    pub fn is_healthy(&self) -> bool {
        self.healthy.load(Relaxed)
    }

    /// Has it checked now.
    pub fn suspect(&self) {
        self.suspected.notify_one();
    }

    /// Gives it no new connection until it has passed a check.
    pub fn demote(&self) {
        self.healthy.store(false, Relaxed);
        self.suspect();
    }

    pub fn retire(&self) {
        self.retired.notify_one();
        self.dropped.notify_waiters();
    }

    /// Returns when its connections are to be closed.
    pub async fn dropped(&self) {
        self.dropped.notified().await;
    }

    async fn monitor(&self, files: &Files, pool: &watch::Receiver<Vec<Arc<Self>>>) {
        let mut failures = 0;
        loop {
            let fault = self.check(files).await.err();
            self.healthy.store(fault.is_none(), Relaxed);
            let Some(fault) = fault else {
                if std::mem::take(&mut failures) > 0 {
                    tracing::info!("the control-plane node at {} is healthy", self.address);
                }
                sleep(PAUSE).await;
                let _ = timeout(AT_REST, self.suspected.notified()).await;
                continue;
            };
            failures += 1;
            let others = || pool.borrow().clone().into_iter().filter(|other| other.address != self.address);
            match fault {
                Fault::Closed(reason) | Fault::Silent(reason) if failures == 1 => {
                    tracing::warn!("the control-plane node at {} fails its check: {reason}", self.address);
                    others().for_each(|other| other.suspect());
                    continue;
                }
                // With nowhere else to go, a slow control-plane node is better than none.
                Fault::Silent(_) if others().any(|other| other.is_healthy()) => self.dropped.notify_waiters(),
                _ => {}
            }
            sleep(PAUSE * (failures / 2).min(LONGEST_PAUSE)).await;
        }
    }

    async fn check(&self, files: &Files) -> Result<(), Fault> {
        let server = format!("https://{}", self.address);
        let api = connect::at(files, KUBELET_CONF, &server).or_else(|_| Api::anonymous(&server));
        let api = api.map_err(|error| Fault::Closed(error.to_string()))?;
        let Err(error) = api.with_deadline(DEADLINE).bytes("/readyz").await else { return Ok(()) };
        let reason = error.to_string();
        match error {
            // What is wrong then is this node's certificate.
            _ if error.code() == Some(401) => Ok(()),
            kadm_cluster::Error::Unreachable { .. } if !reason.contains("refused") => Err(Fault::Silent(reason)),
            _ if reason.contains("etcd") => Err(Fault::Silent(reason)),
            _ => Err(Fault::Closed(reason)),
        }
    }
}
