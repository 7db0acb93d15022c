//! Repairing what another writer reverts, without fighting it.

use chrono::TimeDelta;

use crate::api::Time;

/// A repair that lasts less than this was undone by a machine.
const QUICK_REVERT: TimeDelta = TimeDelta::minutes(1);
const FIRST_DELAY_SECONDS: u16 = 5;
const LONGEST_DELAY_SECONDS: u16 = 3600;
/// A dead HPA cannot be left for an hour on the chance that the other writer is still there.
const LONGEST_DELAY_WHILE_DEAD_SECONDS: u16 = 60;
const CONTESTED_REVERTS: usize = 3;
const CONTESTED_WITHIN: TimeDelta = TimeDelta::hours(1);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct RevertBackoff {
    /// The latest reverts, oldest first.
    pub reverts: Vec<Time>,
    pub manager: Option<String>,
    pub repaired_at: Option<Time>,
    pub delay_seconds: u16,
    pub unrepaired: bool,
}

impl RevertBackoff {
    /// A deployment puts the declared metrics back too, and is no fight however often it comes. It
    /// is told by its tool, which writes only when it is run, or by the rollout that goes with it.
    pub fn reverted(&mut self, manager: Option<&str>, is_rolling_out: bool, now: Time) {
        if std::mem::replace(&mut self.unrepaired, true) {
            return;
        }
        let quick = self.repaired_at.is_some_and(|at| now.signed_duration_since(at) < QUICK_REVERT);
        let is_run_by_hand =
            manager.is_some_and(|name| name == "helm" || name.starts_with("kubectl"));
        if is_run_by_hand || (is_rolling_out && !quick) {
            self.delay_seconds = 0;
            return;
        }
        let doubled = self.delay_seconds.saturating_mul(2);
        self.delay_seconds =
            if quick { doubled.clamp(FIRST_DELAY_SECONDS, LONGEST_DELAY_SECONDS) } else { 0 };
        self.manager = manager.map(str::to_owned);
        self.reverts.push(now);
        self.reverts.drain(..self.reverts.len().saturating_sub(CONTESTED_REVERTS));
    }

    /// When the next repair is due, if that is still to come.
    pub fn waiting_until(&self, hpa_is_dead: bool, now: Time) -> Option<Time> {
        let longest =
            if hpa_is_dead { LONGEST_DELAY_WHILE_DEAD_SECONDS } else { LONGEST_DELAY_SECONDS };
        let delay = TimeDelta::seconds(self.delay_seconds.min(longest).into());
        let reverted_at = self.reverts.last().filter(|at| self.unrepaired && **at <= now)?;
        reverted_at.checked_add_signed(delay).filter(|due| *due > now)
    }

    pub fn repaired(&mut self, now: Time) {
        if std::mem::take(&mut self.unrepaired) {
            self.repaired_at = Some(now);
        }
    }

    /// Who keeps reverting, once that has happened often enough.
    fn reverter(&self, now: Time) -> Option<&str> {
        let recent = |at: &Time| now.signed_duration_since(*at) < CONTESTED_WITHIN;
        // With a long delay, three reverts no longer fit into an hour.
        let fighting =
            self.delay_seconds > FIRST_DELAY_SECONDS && self.reverts.last().is_some_and(recent);
        if self.reverts.len() < CONTESTED_REVERTS || !(fighting || self.reverts.iter().all(recent))
        {
            return None;
        }
        Some(self.manager.as_deref().unwrap_or("Another writer"))
    }

    /// The admission policy does not cover a ScaledObject.
    pub fn advice_for_scaled_object(&self, now: Time) -> Option<String> {
        Some(format!(
            "{} keeps reverting the ScaledObject. Have it ignore /spec/triggers, or give the manifest \
             a trigger for each cpu and memory metric in status.recommendedMetrics",
            self.reverter(now)?
        ))
    }

    /// Who keeps reverting the HPA, and which setting ends it.
    pub fn advice(&self, now: Time) -> Option<String> {
        let manager = self.reverter(now)?;
        let policy = "Install the chart's admission policy, which needs Kubernetes 1.36, or";
        let remedy = match manager {
            _ if manager.contains("argocd") => {
                "Where the chart's admission policy is installed, annotate the Application with \
                 argocd.argoproj.io/compare-options: ServerSideDiff=true,IncludeMutationWebhook=true. \
                 Otherwise add /spec/metrics to its ignoreDifferences, with the sync option \
                 RespectIgnoreDifferences=true"
                    .to_owned()
            }
            "helm-controller" => {
                format!("{policy} add /spec/metrics to the HelmRelease's driftDetection.ignore")
            }
            "kustomize-controller" => {
                format!("{policy} add /spec/metrics to the Kustomization's spec.ignore")
            }
            _ => format!("{policy} put status.recommendedMetrics into the manifest"),
        };
        Some(format!("{manager} keeps reverting the HPA. {remedy}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fight_backs_off_from_five_seconds_to_an_hour() {
        let (mut backoff, mut now) = (RevertBackoff::default(), Time::UNIX_EPOCH);
        let mut delays = Vec::new();
        for round in 1..=13 {
            backoff.reverted(Some("argocd-controller"), false, now);
            let advice = backoff.advice(now).unwrap_or_default();
            assert_eq!(advice.contains("ignoreDifferences"), round >= 3);
            let for_keda = backoff.advice_for_scaled_object(now).unwrap_or_default();
            assert_eq!(for_keda.contains("/spec/triggers"), round >= 3);
            let while_dead = backoff.waiting_until(true, now).unwrap_or(now);
            assert!(while_dead - now <= TimeDelta::minutes(1));

            let due = backoff.waiting_until(false, now).unwrap_or(now);
            delays.push((due - now).num_seconds());
            backoff.repaired(due);
            now = due + TimeDelta::seconds(1);
        }
        assert_eq!(delays, [0, 5, 10, 20, 40, 80, 160, 320, 640, 1280, 2560, 3600, 3600]);
        assert_eq!(backoff.advice(now + CONTESTED_WITHIN), None);
    }

    #[test]
    fn a_revert_with_each_release_is_repaired_at_once() {
        let mut backoff = RevertBackoff::default();
        let releases =
            [("helm", false, 2), ("kubectl", false, 2), ("kustomize-controller", true, 90)];
        let mut now = Time::UNIX_EPOCH;
        for (manager, is_rolling_out, seconds) in releases.into_iter().flat_map(|r| [r; 5]) {
            now += TimeDelta::seconds(seconds);
            backoff.reverted(Some(manager), is_rolling_out, now);
            assert_eq!((backoff.waiting_until(false, now), backoff.advice(now)), (None, None));
            backoff.repaired(now);
        }
    }
}
