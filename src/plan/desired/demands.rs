//! From the declared metrics and our choice, to a target for each container to scale on.

use super::{Scaling, floor, foreign, need};
use crate::analysis::{TargetOf, guard_target, image_name, is_known_sidecar, is_web_server};
use crate::api::{Metric, Millicores, Resource, ResourceMetric, Target};
use crate::plan::Known;
use crate::plan::containers::PodGroups;
use crate::plan::declared::{Role, WrittenMetric};

/// A container to scale on, under whichever names it has.
#[derive(Clone)]
pub(super) struct Demand<'a> {
    pub role: Role,
    pub id: &'a str,
    pub resource: Resource,
    pub target: Target,
}

impl Demand<'_> {
    /// A guard goes by the lowest ceiling. Under a former name the container may have had a far higher one.
    pub fn target_under(&self, known: &Known, name: &str, ceiling: Option<Millicores>) -> Target {
        let is_former_name = name != known.containers.identities.name(self.id);
        match self.target.value(None).zip(ceiling) {
            Some((amount, ceiling)) if self.role == Role::Guard && is_former_name => {
                Target::millicores(amount.max(guard_target(ceiling)))
            }
            _ => self.target.clone(),
        }
    }
}

pub(super) enum Entry<'a> {
    /// A metric that names no container.
    Whole(WrittenMetric),
    Container(Demand<'a>),
}

impl<'a> Entry<'a> {
    fn serving(position: usize, metric: Metric) -> Self {
        Self::Whole(WrittenMetric { metric, role: Role::Serves(position) })
    }

    fn is_whole_pod_cpu(&self) -> bool {
        matches!(self, Self::Whole(whole) if whole.metric.is_pod_cpu())
    }

    pub fn cpu_demand(&self) -> Option<&Demand<'a>> {
        match self {
            Self::Container(demand) if demand.resource == Resource::Cpu => Some(demand),
            _ => None,
        }
    }
}

/// The declared metrics in their order, then the further apps, the guards and the floor.
pub(super) fn entries<'a>(
    known: &'a Known,
    scaling: &'a Scaling,
    groups: &PodGroups,
) -> Vec<Entry<'a>> {
    let identities = &known.containers.identities;
    let app = identities.app.as_str();
    let app_request = (groups.live.container(app))
        .map(|live| live.nonzero_request(Resource::Cpu).or(groups.cpu_requests(app).max()));
    // A target that the app cannot pass would never add a replica.
    let within_reach = groups
        .live
        .container(app)
        .and_then(|app| app.cpu_ceiling())
        .map_or(Millicores::MAX, guard_target);
    let raised_target =
        scaling.rollback.as_ref().and_then(|rollback| Some(rollback.app_target?.min(within_reach)));
    let is_app_named = known.declared.cpu_containers().any(|id| id == app);
    let lost_name = if is_app_named { None } else { lost_app_name(known, groups) };

    let mut entries = Vec::new();
    for (at, declared) in known.declared.metrics.declared.iter().enumerate() {
        let id = match declared.container.as_deref() {
            Some(id) if Some(id) == lost_name => Some(app),
            // An heir that has a target of its own does not take another container's too.
            Some(id) if is_app_named && declared.metric.cpu().is_some() => Some(id),
            Some(id) => Some(identities.successor(id)),
            None => (scaling.migrated && declared.metric.is_pod_cpu()).then_some(app),
        };
        // With no pod to look at, a name outside the template may be an injected container.
        let id = id.filter(|id| groups.has_own_pods || identities.knows(id) || *id == app);
        let id =
            id.filter(|id| !holds_replicas_for_now(known, scaling, groups, id, &declared.metric));
        let (Some(id), Some(ResourceMetric { resource, target, .. })) =
            (id, declared.metric.resource())
        else {
            entries.push(Entry::serving(at, declared.metric.clone()));
            continue;
        };
        let mut demand =
            Demand { role: Role::Serves(at), id, resource: *resource, target: target.clone() };
        if is_out_of_reach(known, groups, &demand, &declared.metric) {
            let ceiling = groups.live.container(id).and_then(|sidecar| sidecar.cpu_ceiling());
            let Some(ceiling) = ceiling else { continue };
            demand.target = Target::millicores(guard_target(ceiling));
        }
        if id == app && *resource == Resource::Cpu {
            demand.target = match (raised_target, scaling.app_percent) {
                (Some(value), _) => Target::millicores(value),
                (None, Some(percent)) => Target::Utilization(percent),
                (None, None) => demand.target,
            };
            // An app that is gone, or has lost its request, leaves the whole pod to scale on.
            let is_usable =
                app_request.is_some_and(|request| demand.target.value(request).is_some());
            let whole_pod = Metric::pod_cpu(target.clone());
            // Another workload's pod without a request kills a percentage, but not an amount.
            let as_amount = || {
                let amount = target.value(groups.live.shape.pod_cpu_request)?;
                Some(Metric::pod_cpu(Target::millicores(amount)))
            };
            if !is_usable
                && identities.knows(app)
                && let Some(whole_pod) =
                    if groups.flaw(&whole_pod).is_none() { Some(whole_pod) } else { as_amount() }
            {
                entries.push(Entry::serving(at, whole_pod));
                continue;
            }
        }
        entries.push(Entry::Container(demand));
    }
    if app_request == Some(None) && entries.iter().any(Entry::is_whole_pod_cpu) {
        // Requests have moved to the pod, so a percentage of any other container's is dead too.
        let has_request = |id| {
            groups.live.container(id).is_some_and(|c| c.cpu_request.is_some())
                || groups.cpu_requests(id).next().is_some()
        };
        entries.retain(|entry| {
            entry
                .cpu_demand()
                .is_none_or(|d| d.id == app || !d.target.is_utilization() || has_request(d.id))
        });
    }
    if scaling.migrated {
        keep_the_stricter(&mut entries, known, app_request.flatten());
    }
    add_further_apps_and_guards(&mut entries, known, scaling);
    let overlooked = scaling.floor.iter().flat_map(|floor| &floor.containers);
    entries.extend(overlooked.filter_map(|id| floor::demand(known, id)).map(Entry::Container));
    entries
}

/// A broken metric blocks scale-down. It stays while a diluted pod-wide metric would take the replicas
/// away: beside a Job's larger pod, and for a container that we never saw until a verdict is due.
fn holds_replicas_for_now(
    known: &Known,
    scaling: &Scaling,
    groups: &PodGroups,
    id: &str,
    metric: &Metric,
) -> bool {
    let (subject, identities) = (known.subject, &known.containers.identities);
    let awaits_verdict = || {
        metric.cpu().is_none()
            && !identities.knows(id)
            && groups.aliases(id, Resource::Memory).is_empty()
            && known.containers.shape().containers.len() > 1
            && subject.now - identities.changed_at < known.policy.analysis.min_duration.0
    };
    let is_app_cpu = id == identities.app && metric.cpu().is_some();
    known.policy.generation.is_some()
        && known.declared.has_pod_cpu()
        && !scaling.migrated
        && subject.live_metrics().contains(metric)
        && (awaits_verdict() || !is_app_cpu && foreign::dilutes_pod_metric(known, groups))
}

/// Whether this is a sidecar's percentage that works only through us, and that a cut in its request
/// has turned into a few millicores which it has never been down to. No number of replicas gets there.
fn is_out_of_reach(known: &Known, groups: &PodGroups, demand: &Demand, declared: &Metric) -> bool {
    let containers =
        [demand.id, &known.containers.identities.app].map(|id| groups.live.container(id));
    let [Some(sidecar), Some(app)] = containers else { return false };
    let works_as_declared = || {
        declared.container() == Some(&sidecar.name)
            && groups.suit_utilization(&sidecar.name, Resource::Cpu, known.subject.snapshot.rules)
    };
    let is_never_met = |target: f64| {
        let lowest = known.history.lowest(&sidecar.name);
        lowest.is_some_and(|lowest| TargetOf::Sidecar.is_out_of_reach(target, lowest))
    };
    declared.cpu().is_some_and(|cpu| cpu.target.is_utilization())
        && sidecar.repository != app.repository
        && !is_web_server(app)
        && demand
            .target
            .value(sidecar.cpu_request)
            .is_some_and(|target| is_never_met(target as f64))
        && !works_as_declared()
}

/// A migration may land the pod's target on a container that has one already. Of two equal ones,
/// the user's own stays, so that it is still known as theirs.
fn keep_the_stricter(entries: &mut Vec<Entry>, known: &Known, request: Option<u64>) {
    let rank = |entry: &Entry| {
        let demand =
            entry.cpu_demand().filter(|demand| demand.id == known.containers.identities.app)?;
        let declared = &known.declared.metrics.declared;
        let is_migrated =
            matches!(demand.role, Role::Serves(at) if declared[at].container.is_none());
        Some((demand.target.value(request).unwrap_or(u64::MAX), is_migrated))
    };
    let strictest = entries.iter().filter_map(rank).min();
    entries.retain(|entry| rank(entry).is_none() || rank(entry) == strictest);
}

fn add_further_apps_and_guards<'a>(
    entries: &mut Vec<Entry<'a>>,
    known: &'a Known,
    scaling: &'a Scaling,
) {
    let identities = &known.containers.identities;
    let of_app = entries.iter().filter_map(Entry::cpu_demand).find(|d| d.id == identities.app);
    let app_target = of_app.map(|demand| demand.target.clone());
    // With only guards left, the HPA would scale down whatever the app needs.
    if app_target.is_none() && !entries.iter().any(Entry::is_whole_pod_cpu) {
        return;
    }
    let listed = known.containers.listed_apps.iter();
    let listed = listed.filter_map(|name| Some((name.as_str(), app_target.clone()?)));
    let request_of = |name| known.containers.shape().container(name)?.cpu_request;
    let guards = scaling.guards.active().map(|(name, guard)| match &app_target {
        Some(target @ Target::Utilization(_))
            if guard.is_app && target.value(request_of(name)) == Some(guard.present_target()) =>
        {
            (name, target.clone())
        }
        _ => (name, Target::millicores(guard.present_target())),
    });
    for (name, target) in listed.chain(guards) {
        let id = identities.id(name);
        let covers = |own: &Demand| own.id == id && need::can_react(known, id, &own.target);
        if !entries.iter().filter_map(Entry::cpu_demand).any(covers) {
            let resource = Resource::Cpu;
            entries.push(Entry::Container(Demand { role: Role::Guard, id, resource, target }));
        }
    }
}

/// A declared CPU name that exists nowhere and stands for the app: one from before a rename that we
/// did not see, one declared ahead of the template, or one that was merged into the app. A sidecar
/// that has gone is not such a name.
fn lost_app_name<'a>(known: &'a Known, groups: &PodGroups) -> Option<&'a str> {
    let (identities, declared) = (&known.containers.identities, &known.declared);
    // A dead HPA is better left so than revived on the wrong container.
    if known.containers.passed_over.is_some() && !known.containers.is_app_named {
        return None;
    }
    let app = groups.live.container(&identities.app);
    let was_merged_into_app = |id: &str| {
        let removed = identities.removed.iter().find(|removed| removed.id == id);
        removed.zip(app).is_some_and(|(removed, app)| removed.repository == app.repository)
    };
    // A gateway's app has a sidecar's name, and so has its image.
    let was_sidecar =
        |id: &str| is_known_sidecar(id) && app.is_none_or(|app| image_name(app) != id);
    declared.cpu_containers().find(|id| {
        (!identities.knows(id) || was_merged_into_app(id))
            && !identities.injected.iter().any(|name| name == id)
            && !was_sidecar(id)
            && groups.aliases(id, Resource::Cpu).is_empty()
    })
}
