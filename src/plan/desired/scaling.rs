//! What the HPA is to scale on: the pod or its apps, and which guards.

use std::sync::Arc;

use super::Reason;
use super::floor::{self, Floor};
use super::need::{self, can_react};
use super::outcome::{self, Rollback};
use super::runaway::Excess;
use crate::analysis::{
    Assessment, Guard, GuardInput, GuardPhase, Guards, MetricChange, Purpose, Relief,
    SidecarAssessment, TOKEN_TARGET, is_throttled,
};
use crate::api::{GuardPolicy, Mode, Resource, SidecarPolicy, Strategy, Verdict};
use crate::model::Pod;
use crate::plan::containers::{Containers, RolloutPhase};
use crate::plan::{Known, Problem};

/// A trial leaves each pod this share of its load. A helper that was at its ceiling under so little
/// has nothing more to show.
const AS_IN_A_TRIAL: f64 = 0.5;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scaling {
    /// The declared pod-wide CPU metric is served by the app containers.
    pub migrated: bool,
    /// The pod-wide metric stays, and has guards beside it.
    pub keeps_guards: bool,
    /// `spec.targetCPUUtilization`, kept to finish a rename after our object is deleted.
    pub app_percent: Option<u32>,
    pub guards: Guards,
    /// Set while the declared metrics would keep the HPA from scaling down.
    pub floor: Option<Floor>,
    /// Set while the app is above its target, and more replicas may not help.
    pub excess: Option<Excess>,
    /// The last rollback. It stays after it has run out, so that the next one lasts longer.
    pub rollback: Option<Rollback>,
}

pub(super) struct Choice {
    pub scaling: Scaling,
    /// Set if the HPA moves between the pod and its apps.
    pub cause: Option<Reason>,
    pub is_queued: bool,
    /// Why a migration that is called for cannot be made.
    pub obstacle: Option<Problem>,
}

impl Scaling {
    pub(in crate::plan) fn is_rolled_back(&self, known: &Known) -> bool {
        self.rollback.as_ref().is_some_and(|rollback| rollback.until > known.subject.now)
    }
}

impl Known<'_> {
    /// The stored choice, under today's container names and with today's target.
    pub fn standing_scaling(&self) -> Scaling {
        let previous = self.subject.previous();
        let mut scaling = previous.map(|previous| previous.scaling.clone()).unwrap_or_default();
        if let Some(previous) = previous.filter(|previous| !previous.scaling.guards.is_empty()) {
            scaling.guards.rename(&self.containers.identities.renames_since(&previous.identities));
        }
        scaling.app_percent = self.declared.app_percent;
        scaling
    }

    /// `spec.sidecars` under today's names, so that a rename does not drop a setting. A container
    /// that has a metric of its own needs no guard.
    fn guard_policies(&self) -> Vec<SidecarPolicy> {
        let identities = &self.containers.identities;
        let with_metric = self.declared.metrics.declared.iter().filter_map(|declared| {
            let (id, cpu) = declared.container.as_deref().zip(declared.metric.cpu())?;
            can_react(self, id, &cpu.target).then(|| identities.name(id))
        });
        let never = (with_metric.chain(self.containers.listed_apps.iter().map(String::as_str)))
            .map(|name| SidecarPolicy { name: name.to_owned(), guard: GuardPolicy::Never });
        let renamed = self.policy.sidecars.iter().map(|policy| SidecarPolicy {
            name: identities.sidecar_name(&policy.name).to_owned(),
            guard: policy.guard,
        });
        never.chain(renamed).collect()
    }

    /// Whether the user has settled if this container gets a metric.
    pub(super) fn has_guard_policy(&self, name: &str) -> bool {
        let policies = self.guard_policies();
        policies.iter().any(|policy| policy.name == name && policy.guard != GuardPolicy::Measured)
    }
}

pub(super) fn choose(known: &Known, assessment: &Assessment) -> Choice {
    let (policy, before) = (known.policy, known.standing_scaling());
    let is_called_for = match policy.strategy {
        Strategy::Resource => false,
        Strategy::ContainerResource => true,
        Strategy::Measured => {
            policy.generated.is_some() || assessment.calls_for == MetricChange::Migration
        }
    };
    let is_dead = assessment.verdict == Verdict::MissingRequest;
    let obstacle = if (is_called_for || is_dead && policy.strategy != Strategy::Resource)
        && !before.migrated
    {
        obstacle(known)
    } else {
        None
    };
    let mut choice = Choice { scaling: before.clone(), cause: None, is_queued: false, obstacle };
    if policy.generation.is_none() {
        return choice;
    }
    let scaling = &mut choice.scaling;
    scaling.rollback.take_if(|rollback| rollback.is_outdated(known, assessment));

    // A verdict is not acted on while the metrics API is down, as nothing would show whether the
    // change works.
    let is_allowed = policy.mode != Mode::Repair || is_dead;
    // The samples so far describe the pods that a rollout is replacing.
    let is_current = is_dead || known.containers.groups.phase != RolloutPhase::Moving;
    let is_due = assessment.is_due && known.subject.usage.is_some() && is_allowed && is_current;
    let is_measured = policy.strategy == Strategy::Measured && policy.generated.is_none();
    let can_begin = choice.obstacle.is_none()
        && known.containers.problem.is_none()
        && !has_old_pods_with_token_request(known)
        && !scaling.is_rolled_back(known);

    if policy.strategy == Strategy::Resource || !known.declared.has_pod_cpu() {
        (scaling.migrated, scaling.keeps_guards) = (false, false);
        if before.migrated && policy.strategy == Strategy::Resource {
            choice.cause = Some(Reason::MigrationUndone);
        }
    } else if !before.migrated && is_called_for && can_begin && (is_due || !is_measured) {
        choice.is_queued = !policy.may_migrate;
        if policy.may_migrate {
            (scaling.migrated, scaling.keeps_guards) = (true, false);
            choice.cause = Some(Reason::Migrated);
        }
    } else if !before.migrated && assessment.calls_for == MetricChange::Guards && is_due {
        scaling.keeps_guards = true;
    }
    choice.cause = outcome::check(known, assessment, scaling).or(choice.cause);

    // A pod-wide metric already feels the sidecars.
    let is_on_app_by_hand = !known.declared.has_pod_cpu()
        && known.declared.cpu_target.is_some()
        && policy.strategy != Strategy::Resource
        && policy.mode != Mode::Repair;
    let has_guards = scaling.migrated || scaling.keeps_guards || is_on_app_by_hand;
    scaling.guards = if has_guards {
        guards(known, assessment, &before, scaling.keeps_guards)
    } else {
        Guards::default()
    };
    let floor = scaling.floor.take();
    if policy.strategy != Strategy::Resource && policy.generated.is_none() {
        scaling.floor = floor::next(known, assessment, scaling, floor);
    }
    if known.subject.hpa.is_none() {
        choice.cause = Some(Reason::Generated);
    }
    choice
}

/// What a migration would scale on, whatever the verdict. `None` if none can be made.
pub(super) fn migrated(known: &Known, assessment: &Assessment) -> Option<Scaling> {
    let before = known.standing_scaling();
    if known.containers.problem.is_some() || (!before.migrated && obstacle(known).is_some()) {
        return None;
    }
    let guards = guards(known, assessment, &before, false);
    Some(Scaling { migrated: true, guards, floor: None, ..before })
}

/// Why the HPA cannot begin to scale on the app.
fn obstacle(known: &Known) -> Option<Problem> {
    let name = known.containers.app();
    let app = known.containers.shape().container(name);
    let request = app.and_then(|app| app.nonzero_request(Resource::Cpu));
    let is_undefined = known.declared.app_target.as_ref()?.value(request).is_none();
    (is_undefined && known.declared.has_pod_cpu())
        .then(|| Problem::AppHasNoRequest { name: name.to_owned() })
}

/// The verdict goes by new pods, but old ones would be far over their target on any number of replicas.
fn has_old_pods_with_token_request(known: &Known) -> bool {
    let (groups, app) = (&known.containers.groups, &known.containers.identities.app);
    let present = groups.live.container(app).and_then(|app| app.nonzero_request(Resource::Cpu));
    groups.cpu_requests(app).any(|request| {
        let target = known.declared.app_target.as_ref().and_then(|t| t.value(Some(request)));
        Some(request) < present && target.is_some_and(|target| (target as f64) < TOKEN_TARGET)
    })
}

fn guards(known: &Known, assessment: &Assessment, before: &Scaling, is_beside_pod: bool) -> Guards {
    let mut policies = known.guard_policies();
    let never =
        |s: &SidecarAssessment| SidecarPolicy { name: s.name.clone(), guard: GuardPolicy::Never };
    if is_beside_pod {
        // If the pod-wide metric is dead, no replica that a trial adds would go again.
        let is_dead = assessment.verdict == Verdict::MissingRequest;
        let is_spared = |s: &&SidecarAssessment| match s.purpose {
            _ if is_dead && !(s.relief == Relief::Relieved && s.may_take_work()) => {
                Purpose::of_name(&s.name) != Purpose::Proxy
            }
            purpose => purpose == Purpose::Helper && !s.serves_load(),
        };
        let spared = assessment.sidecars.iter().filter(is_spared);
        policies.extend(spared.map(never));
    }
    let (subject, Containers { identities, groups, .. }) = (known.subject, &known.containers);
    let is_in_most_pods = |name: &str| {
        let id = identities.id(name);
        let has_it = |pod: &&Arc<Pod>| {
            groups.identities(pod).is_some_and(|ids| ids.iter().any(|known| known == id))
        };
        subject.serving_pods().filter(has_it).count() * 2 >= subject.serving_pods().count().max(1)
    };
    let has_more_as_declared =
        || known.declared.has_pod_cpu() && outcome::more_as_declared(known).is_some();
    let has_spun_all_along = |sidecar: &SidecarAssessment| {
        let container = known.containers.shape().container(&sidecar.name);
        container.is_some_and(|container| is_throttled(container, sidecar.usual))
            && assessment
                .load
                .is_some_and(|load| load.lowest_app_ratio < load.app_ratio * AS_IN_A_TRIAL)
    };
    let is_worth_a_trial = |sidecar: &SidecarAssessment| match sidecar.purpose {
        // No request waits for it, so it gets replicas only if it would have more without us.
        Purpose::Helper => !has_spun_all_along(sidecar) && has_more_as_declared(),
        Purpose::Proxy => true,
        Purpose::Unknown if sidecar.runs_app_image => true,
        // In few pods it would show nothing, as most of the added ones would be others.
        Purpose::Unknown => {
            is_in_most_pods(&sidecar.name) && (sidecar.has_port || has_more_as_declared())
        }
    };
    let shrinkage = assessment.load.filter(|_| !is_beside_pod).map_or(1.0, |load| {
        (f64::from(load.pods) / need::replicas_for(known, load.app_ratio).ceil()).max(1.0)
    });
    let mut guards = before.guards.next(&GuardInput {
        shape: known.containers.shape(),
        assessment,
        policies: &policies,
        replicas: known.subject.workload.desired_replicas(),
        min_duration: known.policy.analysis.min_duration.0,
        now: known.subject.now,
        has_app_target: !is_beside_pod && !before.is_rolled_back(known),
        shrinkage,
        is_worth_a_trial: &is_worth_a_trial,
    });
    if !is_beside_pod {
        // A removed container needs feeding while most pods still have it.
        let kept = |(_, guard): &(&str, &Guard)| guard.is_app || !guard.is_unproven();
        let leaving = before.guards.active().filter(kept).map(|(name, guard)| {
            (name.to_owned(), Guard { phase: GuardPhase::Standing, ..*guard })
        });
        guards.0.extend(
            leaving
                .filter(|(name, _)| !known.containers.shape().has(name) && is_in_most_pods(name)),
        );
    }
    guards
}
