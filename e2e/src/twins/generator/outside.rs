//! What happens to a workload other than its own releases.

use sidecar_hpa::model::formula::Rules;

use super::Generator;
use crate::twins::program::{Program, ProgramId};
use crate::twins::scenario::{Action, END, MINUTE, MetricsGap};

impl Generator {
    pub(super) fn outside_event(&mut self) {
        let event = self.weighted::<fn(&mut Self)>(&[
            (30, Self::step_load),
            (8, Self::spike_load),
            (7, Self::long_burst),
            (6, Self::move_cost_in_all_pods),
            (9, Self::change_mesh),
            (4, Self::resize_in_place),
            (7, Self::run_job),
            (7, Self::lose_metrics),
            (10, Self::stop_operator),
            (6, Self::reapply_hpa),
            (6, Self::change_target),
        ]);
        event(self);
    }

    /// Factors that take work from the app and give it to another container that serves load, as
    /// far as three times the replicas can still serve it.
    pub(super) fn draw_cost_move(&mut self, to: &Program) -> [(ProgramId, f64); 2] {
        let servable = 3.0 * (0.8 * to.ceiling() - to.resting) / to.total_cost();
        let gain = self.between(1.5, 5.0).min(servable.max(1.0));
        [(self.app().id, self.between(0.2, 0.8)), (to.id, gain)]
    }

    /// The mix of requests changes, so no rollout comes with it.
    fn move_cost_in_all_pods(&mut self) {
        let others: Vec<_> = self.programs().skip(1).filter(|p| p.serves_load()).cloned().collect();
        let Some(to) = self.rng.choice(others) else { return self.step_load() };
        let factors = self.draw_cost_move(&to);
        let [(_, loss), (_, gain)] = factors;
        let text = format!("cost of the app ×{loss:.1} and of {} ×{gain:.1}", to.container.name);
        self.emit(text, Action::ScaleCosts(factors)).needs_new_verdict = true;
    }

    /// Only new pods get the change, unless someone restarts the workload.
    fn change_mesh(&mut self) {
        let is_added = self.injected.is_empty();
        let text = if is_added {
            self.add_mesh();
            "mesh added".into()
        } else if self.chance(0.35) {
            self.injected.clear();
            "mesh removed".into()
        } else {
            let (factor, cost) = (self.pick(&[0.5, 1.0, 2.0, 10.0, 10.0]), self.between(0.7, 1.4));
            let keeps_request = factor > 1.0 && self.chance(0.6);
            let proxy = &mut self.injected[0];
            let request = proxy.container.cpu_request;
            proxy.resize(factor);
            proxy.scale_cost(cost);
            proxy.resting *= factor.min(1.0);
            if keeps_request {
                proxy.container.cpu_request = request;
            }
            format!("mesh upgraded, resources ×{factor}")
        };
        self.emit(text, Action::Inject(self.injected.clone())).needs_new_verdict = is_added;
        if self.chance(0.5) {
            self.roll_out("restart".into(), self.template.clone(), is_added);
        }
    }

    /// In-place resize is on by default from Kubernetes 1.33.
    fn resize_in_place(&mut self) {
        let can_resize = self.rules != Rules::V1_32;
        let position = self.pick_position(|p| can_resize && p.container.cpu_request.is_some());
        let Some(position) = position else {
            return self.step_load();
        };
        let factor = self.pick(&[0.5, 0.7, 1.5, 2.0, 4.0]);
        let Program { id, container, .. } = &self.template.programs[position];
        let text = format!("{} resized in place ×{factor}", container.name);
        self.emit(text, Action::ResizeInPlace(*id, factor));
    }

    /// A Job that was copied from the Deployment has its labels, and may have its container's name.
    fn run_job(&mut self) {
        let app = self.app().container.clone();
        let name = self.weighted(&[(7, "migrate"), (3, app.name.as_str())]);
        let mut program = self.program(name, &app.repository, &[]);
        let request = self.pick(&[100, 500, 2000]);
        program.container.cpu_request = self.chance(0.75).then_some(request);
        program.resting = request as f64 * self.between(0.05, 1.1);
        let length = self.minutes(5..=150);
        let ends = self.now + length;
        let deleted = ends + self.pick(&[0, 10 * MINUTE, 60 * MINUTE, END]);
        let text = format!("Job pod {name} for {} min", length / MINUTE);
        self.emit(text, Action::RunJob { program: Box::new(program), ends, deleted });
    }

    fn lose_metrics(&mut self) {
        let gap = self.pick(&[MetricsGap::ApiDown, MetricsGap::SomePods, MetricsGap::EmptyList]);
        let length = self.minutes(1..=30);
        let text = format!("metrics gap ({gap:?}) for {} min", length / MINUTE);
        self.emit(text, Action::LoseMetrics { gap, until: self.now + length });
    }

    /// Mostly another instance takes over within seconds.
    fn stop_operator(&mut self) {
        let (gracefully, outage) = (self.chance(0.5), self.minutes(1..=5));
        let length = self.weighted(&[(3, 0), (5, 1), (2, outage)]);
        let how = if gracefully { "restarts" } else { "crashes" };
        let text = format!("operator {how}, away for {:.1} min", length as f64 / MINUTE as f64);
        self.emit(text, Action::StopOperator { gracefully, until: self.now + length });
    }
}
