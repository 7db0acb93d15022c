//! The PromQL for one workload. Prometheus decodes every stored reading for each selector, and each
//! operator costs about half as much again. So one selector reads the CPU, and no operator follows.

use super::selector::Matchers;
use crate::model::{PodOwner, Workload};

const CPU: &str = "container_cpu_usage_seconds_total";
/// A character of a revision's hash or a pod's suffix. There are no vowels, so no words.
const RANDOM: &str = "[bcdfghjklmnpqrstvwxz2456789]";
/// A generated name is cut to this length before its five random characters.
const LONGEST_PREFIX: usize = 58;
const SHORTEST_HASH: usize = 5;

pub(super) struct Queries {
    /// The matchers for all pods that are named like the workload's.
    scope: String,
    owner_kind: &'static str,
    owner_name: String,
    needs_owners: bool,
}

impl Queries {
    pub fn new(workload: &Workload, selector: &Matchers) -> Self {
        let name = workload.id.name.as_str();
        let literal = escape(name);
        let (pod, owner_kind, owner_name, needs_owners) = match workload.kind.pod_owner() {
            PodOwner::WorkloadWithOrdinals => {
                (format!("{literal}-[0-9]+"), workload.kind.name(), literal, false)
            }
            PodOwner::Workload => {
                let pod = format!("{}{RANDOM}{{5}}", pod_prefix(name));
                (pod, workload.kind.name(), literal, name.len() >= LONGEST_PREFIX)
            }
            PodOwner::ReplicationController => {
                let pod = format!("{literal}-[0-9]+-{RANDOM}{{5}}");
                (pod, "ReplicationController", format!("{literal}-[0-9]+"), false)
            }
            PodOwner::ReplicaSet { .. } => {
                let room = LONGEST_PREFIX.saturating_sub(name.len() + 1);
                let (whole, cut) = (format!("{RANDOM}{{{SHORTEST_HASH},10}}-"), RANDOM);
                let hash = if room > 10 { whole } else { format!("({whole}|{cut}{{{room}}})") };
                let pod = format!("{}{hash}{RANDOM}{{5}}", pod_prefix(name));
                (pod, "ReplicaSet", format!("{literal}-{RANDOM}+"), room < SHORTEST_HASH)
            }
        };
        let (namespace, pod) = (quote(&workload.id.namespace), quote(&pod));
        Self {
            scope: format!("{selector}namespace={namespace},pod=~{pod}"),
            owner_kind,
            owner_name: quote(&owner_name),
            needs_owners,
        }
    }

    /// Whether its pods' names are cut so short that they could be another workload's.
    pub fn needs_owners(&self) -> bool {
        self.needs_owners
    }

    /// Each container's cores between its last two readings. `rate` would scale all of a
    /// short-lived pod's containers down together, which reads as correlation.
    pub fn latest_rates(&self, lookback: i64) -> String {
        format!("irate({}[{lookback}s])", self.counters())
    }

    /// Each container's mean cores over so many seconds.
    pub fn mean_rates(&self, span: i64) -> String {
        format!("rate({}[{span}s])", self.counters())
    }

    /// The time of each container's latest reading.
    pub fn timestamps(&self) -> String {
        format!("timestamp({})", self.counters())
    }

    /// Of the pods in so many seconds, the workload's own if it [needs owners](Self::needs_owners),
    /// and otherwise those that are known to be another's. There are none in most cases.
    pub fn pods_by_owner(&self, seconds: i64) -> String {
        let Self { scope, owner_kind: kind, owner_name: name, .. } = self;
        let pods = |matchers: String| {
            format!(
                "count by (pod) (count_over_time(kube_pod_owner{{{scope},{matchers}}}[{seconds}s]))"
            )
        };
        if self.needs_owners {
            return pods(format!(r#"owner_kind="{kind}",owner_name=~{name}"#));
        }
        let other_kind = pods(format!(r#"owner_kind!="{kind}""#));
        format!("{other_kind} or {}", pods(format!("owner_name!~{name}")))
    }

    fn counters(&self) -> String {
        format!(r#"{CPU}{{{},container!="",container!="POD"}}"#, self.scope)
    }
}

fn pod_prefix(owner: &str) -> String {
    escape(&owner.chars().chain(['-']).take(LONGEST_PREFIX).collect::<String>())
}

fn escape(text: &str) -> String {
    regex_syntax::escape(text)
}

/// A JSON string is also a PromQL string.
fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text() {
        let mut workload = Workload::default();
        (workload.id.namespace, workload.id.name) = (r#"a"} or up{"#.into(), "web.v1".into());
        let query = Queries::new(&workload, &Matchers::default()).timestamps();
        for text in [r#"namespace="a\"} or up{""#, r#"pod=~"web\\.v1"#] {
            assert!(query.contains(text), "{text} in {query}");
        }
    }
}
