//! The HPA that the user wrote, and what they do to it later.

use k8s_openapi::api::autoscaling::v2::HPAScalingRules;
use sidecar_hpa::api::{Resource, ResourceMetric, Target, describe_metrics};
use sidecar_hpa::model::{Behavior, Hpa};

use super::Generator;
use crate::twins::program::Program;
use crate::twins::scenario::{Action, UserMetric, edit_target, metrics_of};

fn metric(resource: Resource, program: Option<&Program>, target: Target) -> UserMetric {
    let container = program.map(|program| program.container.name.clone());
    let metric = ResourceMetric { resource, container, target };
    UserMetric { metric, program: program.map(|program| program.id) }
}

impl Generator {
    pub(super) fn draw_bounds(&mut self, replicas: f64) -> Hpa {
        let behavior = self.chance(0.2).then(|| {
            let stabilization_window_seconds = Some(self.pick(&[60, 120, 600, 900]));
            let rules = HPAScalingRules { stabilization_window_seconds, ..Default::default() };
            Box::new(Behavior { scale_down: Some(rules), scale_up: None })
        });
        Hpa {
            min_replicas: self.weighted(&[(2, 1), (6, 2), (2, 3)]),
            max_replicas: (replicas * self.between(4.0, 10.0)).clamp(12.0, 60.0) as u32,
            behavior,
            ..Hpa::default()
        }
    }

    pub(super) fn draw_manifest(&mut self) {
        let (app, percent) = (self.app().clone(), self.percent);
        let cpu = |program, target| metric(Resource::Cpu, program, target);
        let share = Target::Utilization(percent);
        let value = |cpu: f64| Target::millicores(cpu.ceil() as u64);
        let at_target =
            |program: &Program| (program.resting + program.total_cost()).min(program.ceiling());
        let backstop =
            Target::Utilization((percent + self.pick(&[0, 15, 40])).min(percent.max(95)));
        // Nobody writes a Utilization target for a container that cannot meet it.
        let can_name_app = app.can_reach(&share);
        self.manifest = match self.rng.u8(..100) {
            0..22 if can_name_app => {
                let apps = self.programs().filter(|p| p.is_app && p.can_reach(&share));
                apps.map(|app| cpu(Some(app), share.clone())).collect()
            }
            22..32 if can_name_app => vec![cpu(None, share), cpu(Some(&app), backstop)],
            32..39 => vec![cpu(None, value(self.programs().map(at_target).sum()))],
            39..44 => vec![cpu(Some(&app), value(at_target(&app)))],
            _ => vec![cpu(None, share)],
        };
        let proxy = self.programs().filter(|p| !p.is_app && p.serves_load()).last().cloned();
        if let Some(proxy) = proxy
            && self.chance(0.15)
        {
            let level = (at_target(&proxy) * self.between(0.8, 2.5)).min(proxy.ceiling() * 0.8);
            let level = level.max(proxy.resting * 1.5);
            let target = match proxy.container.cpu_request {
                Some(request) => {
                    Target::Utilization((level * 100.0 / request as f64).ceil() as u32)
                }
                None => value(level),
            };
            self.manifest.push(metric(Resource::Cpu, Some(&proxy), target));
        }
        if self.chance(0.15) {
            let program = self.chance(0.7).then_some(&app);
            self.manifest.push(metric(Resource::Memory, program, Target::Utilization(80)));
        }
        if self.chance(0.05) {
            // The app was renamed before the scenario began, and the HPA was forgotten.
            for entry in self.manifest.iter_mut().filter(|entry| entry.program == Some(app.id)) {
                entry.metric.container = Some("legacy".into());
            }
        }
    }

    /// The manifest with today's names, and without the metrics of containers that are gone.
    pub(super) fn corrected_manifest(&self) -> Vec<UserMetric> {
        let mut corrected = Vec::new();
        for UserMetric { metric: old, program: id } in &self.manifest {
            let program = self.programs().find(|program| Some(program.id) == *id);
            let entry = metric(old.resource, program, old.target.clone());
            if entry.program == *id && !corrected.contains(&entry) {
                corrected.push(entry);
            }
        }
        corrected
    }

    pub(super) fn apply_hpa(&mut self, replace: bool) {
        let verb = if replace { "replace" } else { "apply" };
        let text = format!("{verb} HPA: {}", describe_metrics(&metrics_of(&self.manifest)));
        self.emit(text, Action::ApplyHpa { manifest: self.manifest.clone(), replace });
    }

    pub(super) fn reapply_hpa(&mut self) {
        let replace = self.chance(0.25);
        self.apply_hpa(replace);
    }

    /// The user changes the target in the manifest, or on the live HPA and in the manifest alike.
    pub(super) fn change_target(&mut self) {
        let old = self.percent;
        let higher = (old + self.pick(&[5, 10, 20])).min(old.max(85));
        let lower = (old - self.pick(&[5, 10, 20])).max(30);
        self.percent =
            if higher > old && (lower == old || self.chance(0.5)) { higher } else { lower };
        let factor = f64::from(self.percent) / f64::from(old);
        edit_target(self.manifest.iter_mut().map(|entry| &mut entry.metric), factor);
        if self.chance(0.5) {
            self.apply_hpa(false);
        } else {
            self.emit(format!("edit live target ×{factor:.2}"), Action::EditHpa(factor));
        }
    }
}
