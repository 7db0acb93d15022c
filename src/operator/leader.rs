//! Leader election on a Lease.
//!
//! `kube-lease-manager` takes and renews the lease. It does not tell a leader that renewals are
//! failing, and its standby looks again only when the lease expires. So we also read the lease
//! each second: that bounds how long we may write, and lets a standby step in at once.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use anyhow::{Context, Result};
use chrono::{TimeDelta, Utc};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client};
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder};
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::supervisor::Supervisor;
use crate::api::{MANAGER, Time};

const LEASE_SECONDS: u64 = 15;
/// The lease is renewed when this much of it is left.
const RENEW_AT_SECONDS: u64 = 11;
/// A leader writes for this long after a renewal, which leaves a margin for clocks that differ.
const TERM: TimeDelta = TimeDelta::seconds(10);
const POLL: Duration = Duration::from_secs(1);
/// How long a campaign gets to take a lease that is free before it is started over.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct LeaseName {
    pub namespace: String,
    pub name: String,
}

pub struct Leadership {
    /// Until when we may write.
    term_end: watch::Receiver<Option<Time>>,
    campaign: Option<(Candidate, AbortHandle)>,
}

#[derive(Clone)]
struct Candidate {
    client: Client,
    lease: LeaseName,
    identity: String,
}

impl Leadership {
    /// Without a lease there is no election, and we lead for good.
    pub async fn start(
        client: &Client,
        lease: Option<LeaseName>,
        supervisor: &Supervisor,
    ) -> Result<Self> {
        let (terms, term_end) = watch::channel(lease.is_none().then_some(Time::MAX_UTC));
        let Some(lease) = lease else { return Ok(Self { term_end, campaign: None }) };
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| MANAGER.into());
        let identity = format!("{host}_{:08x}", RandomState::new().hash_one(()) as u32);
        let candidate = Candidate { client: client.clone(), lease, identity };
        // Two replicas may both try to create the lease, and the loser finds it the second time.
        if candidate.manager().await.is_err() {
            let LeaseName { namespace, name } = &candidate.lease;
            candidate.manager().await.with_context(|| {
                format!("cannot use Lease {namespace}/{name}; check --lease-namespace and the rights to it")
            })?;
        }
        let task = supervisor.spawn("the leader election", candidate.clone().run(terms));
        Ok(Self { term_end, campaign: Some((candidate, task)) })
    }

    pub fn is_held(&self) -> bool {
        is_current(&self.term_end.borrow())
    }

    pub async fn acquired(&self) {
        let _ = self.term_end.clone().wait_for(is_current).await;
    }

    pub async fn lost(&self) {
        if self.campaign.is_none() {
            return std::future::pending().await;
        }
        let _ = self.term_end.clone().wait_for(|term_end| !is_current(term_end)).await;
    }

    pub async fn resign(&self) {
        let Some((candidate, task)) = &self.campaign else { return };
        task.abort();
        let release = async { anyhow::Ok(candidate.manager().await?.release().await?) };
        if !matches!(timeout(PATIENCE, release).await, Ok(Ok(()))) {
            warn!("cannot release the lease; it will expire");
        }
    }
}

fn is_current(term_end: &Option<Time>) -> bool {
    term_end.is_some_and(|end| Utc::now() < end)
}

impl Candidate {
    /// Creates the lease if there is none.
    async fn manager(&self) -> Result<LeaseManager> {
        let builder = LeaseManagerBuilder::new(self.client.clone(), &self.lease.name)
            .with_namespace(&self.lease.namespace)
            .with_identity(&self.identity)
            .with_duration(LEASE_SECONDS)
            .with_grace(RENEW_AT_SECONDS);
        Ok(builder.build().await?)
    }

    async fn run(self, terms: watch::Sender<Option<Time>>) {
        loop {
            tokio::select! {
                () = self.campaign(&terms) => {}
                () = self.observe(&terms) => {}
            }
        }
    }

    async fn campaign(&self, terms: &watch::Sender<Option<Time>>) {
        let attempt = async {
            let manager = self.manager().await?;
            loop {
                manager.changed().await?;
                self.read(terms).await;
            }
        };
        let Err::<std::convert::Infallible, anyhow::Error>(error) = attempt.await;
        warn!("cannot take or renew the lease: {error:#}");
        self.read(terms).await;
        sleep(POLL).await;
    }

    /// Returns when the campaign seems asleep or stuck.
    async fn observe(&self, terms: &watch::Sender<Option<Time>>) {
        let started = Instant::now();
        loop {
            sleep(POLL).await;
            if !self.read(terms).await && started.elapsed() > PATIENCE {
                return;
            }
        }
    }

    /// Brings our term up to date, and returns whether anyone holds the lease in good standing.
    async fn read(&self, terms: &watch::Sender<Option<Time>>) -> bool {
        let leases = Api::<Lease>::namespaced(self.client.clone(), &self.lease.namespace);
        let Ok(Ok(lease)) = timeout(PATIENCE, leases.get_opt(&self.lease.name)).await else {
            // The term runs out by itself. This only wakes those who wait for that.
            terms.send_modify(|_| {});
            return is_current(&terms.borrow());
        };
        let spec = lease.and_then(|lease| lease.spec).unwrap_or_default();
        let renewed =
            spec.renew_time.and_then(|time| Time::from_timestamp_millis(time.0.as_millisecond()));
        let term_end = renewed.and_then(|renewed| renewed.checked_add_signed(TERM));
        let is_ours = spec.holder_identity.as_ref() == Some(&self.identity);
        terms.send_replace(if is_ours { term_end } else { None });
        is_current(&term_end)
    }
}
