//! Releases: what changes in the pod template, and how the rollout goes.

use std::rc::Rc;

use super::Generator;
use super::containers::APP_NAMES;
use crate::twins::program::{JOBS, Program, ProgramId, REQUESTS, Revision};
use crate::twins::scenario::{Action, MINUTE, RolloutStrategy};

/// Changes the template and says how, or does nothing if the change does not fit this pod.
type Change = fn(&mut Generator) -> Option<String>;

impl Generator {
    pub(super) fn release(&mut self) {
        let before = self.template.clone();
        let mut changes = Vec::new();
        for _ in 0..self.weighted(&[(1, 0), (10, 1), (6, 2), (3, 3)]) {
            let change = self.weighted::<Change>(&[
                (26, Self::rename_app),
                (4, Self::begin_rename_in_two_releases),
                (6, Self::rename_other_container),
                (6, Self::split_app),
                (6, Self::merge_apps),
                (10, Self::change_repository),
                (10, Self::add_sidecar),
                (7, Self::remove_sidecar),
                (14, Self::change_request),
                (4, Self::move_to_pod_level),
                (7, Self::move_cost),
            ]);
            changes.extend(change(self));
        }
        let text = if changes.is_empty() { "new tag".into() } else { changes.join(", ") };
        let is_known = |program: &Program| {
            before.programs.iter().any(|old| old.id == program.id && old.cost == program.cost)
        };
        let needs_new_verdict = !self.template.programs.iter().all(is_known);
        self.roll_out(text, before, needs_new_verdict);
    }

    /// Rolls the template out. `before` is what a rollback returns to.
    pub(super) fn roll_out(&mut self, changes: String, before: Revision, needs_new_verdict: bool) {
        self.revisions_made += 1;
        self.template.number = self.revisions_made;
        let (is_paused, is_slow) = (self.chance(0.2), self.chance(0.2));
        let strategy = RolloutStrategy {
            one_at_a_time: self.chance(if is_paused || is_slow { 0.5 } else { 0.15 }),
            min_ready: if is_slow { self.minutes(1..=8) } else { 0 },
        };
        let text = format!("{}release: {changes}", if is_slow { "slow " } else { "" });
        let deploy = Action::Deploy(Rc::new(self.template.clone()), strategy);
        self.emit(text, deploy).needs_new_verdict = needs_new_verdict;

        let manifest_before = self.manifest.clone();
        self.release_hpa();
        if is_paused {
            let pause = self.rng.usize(1..=MINUTE);
            self.unless_superseded(pause, |this| _ = this.emit("pause", Action::SetPaused(true)));
            if self.chance(0.7) {
                let resume = pause + self.minutes(5..=120);
                self.unless_superseded(resume, |this| {
                    _ = this.emit("resume", Action::SetPaused(false))
                });
            }
        }
        if self.chance(0.15) {
            let delay = self.minutes(1..=40);
            let changed_hpa = self.manifest != manifest_before;
            self.unless_superseded(delay, move |this| {
                this.template = before.clone();
                this.emit("rollback", Action::Deploy(Rc::new(before), RolloutStrategy::default()));
                if changed_hpa {
                    this.manifest = manifest_before;
                    this.apply_hpa(false);
                }
            });
        }
    }

    /// Takes the step after `delay`, if the template is still the present one.
    fn unless_superseded(&mut self, delay: usize, step: impl FnOnce(&mut Self) + 'static) {
        let number = self.template.number;
        self.schedule(self.now + delay, move |this| {
            if this.template.number == number {
                step(this);
            }
        });
    }

    /// A release leaves the HPA alone, applies it as it was, corrects its names, or lists both
    /// names for a while as the Kubernetes documentation advises.
    fn release_hpa(&mut self) {
        let corrected = self.corrected_manifest();
        match self.rng.u8(..10) {
            0..3 => {}
            3..6 if corrected != self.manifest => self.manifest = corrected,
            6 if corrected != self.manifest => {
                let mut added = corrected;
                added.retain(|entry| !self.manifest.contains(entry));
                self.manifest.extend(added);
                let delay = self.minutes(10..=60);
                self.unless_superseded(delay, |this| {
                    this.manifest = this.corrected_manifest();
                    this.apply_hpa(false);
                });
            }
            _ => return,
        }
        self.apply_hpa(false);
    }

    fn rename(&mut self, position: usize, name: &str) -> String {
        let container = &mut self.template.programs[position].container;
        format!("rename {} to {name}", std::mem::replace(&mut container.name, name.into()))
    }

    fn rename_app(&mut self) -> Option<String> {
        let name = self.free_name(&APP_NAMES)?;
        Some(self.rename(0, name))
    }

    fn rename_other_container(&mut self) -> Option<String> {
        let app = self.app().id;
        let position = self.pick_position(|program| program.id != app)?;
        let name = self.free_name(&["helper", "companion", "aux"])?;
        Some(self.rename(position, name))
    }

    /// The first release has both containers, one of them idle. The second keeps only the new one.
    fn begin_rename_in_two_releases(&mut self) -> Option<String> {
        let name = self.free_name(&APP_NAMES)?;
        if !self.has_room() {
            return None;
        }
        let app = self.app().clone();
        let mut idle = self.program(name, "", &[8081]);
        let ports = std::mem::take(&mut idle.container.ports);
        idle.container = app.container.clone();
        (idle.container.ports, idle.resting) = (ports, app.resting);
        let text = if self.chance(0.5) {
            format!("{} and keep the old one idle", self.rename(0, name))
        } else {
            idle.container.name = name.into();
            format!("add {name}, idle, to replace {}", app.container.name)
        };
        let (idle_id, at) = (idle.id, self.now + self.minutes(10..=90));
        self.template.programs.push(idle);
        self.schedule(at, move |this| this.finish_rename(idle_id, name));
        Some(text)
    }

    fn finish_rename(&mut self, idle: ProgramId, name: &str) {
        let before = self.template.clone();
        let Some(position) = self.pick_position(|program| program.id == idle) else { return };
        let removed = self.template.programs.remove(position).container.name;
        let text = if removed == name { self.rename(0, name) } else { format!("remove {removed}") };
        self.roll_out(text, before, false);
    }

    /// A part of the app's work moves to a second container of the same image.
    fn split_app(&mut self) -> Option<String> {
        let name = self.free_name(&["worker", "consumer"])?;
        if !self.has_room() {
            return None;
        }
        let (share, takes_jobs) = (self.between(0.25, 0.6), self.chance(0.5));
        let mut worker = Program { id: self.program(name, "", &[]).id, ..self.app().clone() };
        (worker.container.name, worker.container.ports) = (name.into(), Vec::new());
        if takes_jobs {
            worker.cost[JOBS] += std::mem::take(&mut worker.cost[REQUESTS]);
        }
        for (program, share) in [(&mut worker, share), (self.app(), 1.0 - share)] {
            program.resize(share);
            program.scale_cost(share);
            program.resting *= share;
        }
        self.template.programs.push(worker);
        Some(format!("split off {name}"))
    }

    fn merge_apps(&mut self) -> Option<String> {
        let id = self.app().id;
        let position = self.pick_position(|program| program.is_app && program.id != id)?;
        let other = self.template.programs.remove(position);
        let app = self.app();
        let sum = |left: Option<u64>, right: Option<u64>| Some(left? + right?);
        let container = &mut app.container;
        container.cpu_request = sum(container.cpu_request, other.container.cpu_request.or(Some(0)));
        container.cpu_limit = sum(container.cpu_limit, other.container.cpu_limit);
        container.ports.extend(other.container.ports);
        app.cost = std::array::from_fn(|stream| app.cost[stream] + other.cost[stream]);
        app.resting += other.resting;
        app.hidden_threads = app.hidden_threads.map(|threads| threads * 3);
        Some(format!("merge {} into the app", other.container.name))
    }

    /// Either every container of the app's image moves, or a new one stays on the old image.
    fn change_repository(&mut self) -> Option<String> {
        let old = self.app().container.repository.clone();
        for program in &mut self.template.programs {
            if program.container.repository == old {
                program.container.repository += "-next";
            }
        }
        if !(self.chance(0.3) && self.has_room() && self.free_name(&["cron"]).is_some()) {
            return Some("new image repository".into());
        }
        let mut cron = self.program("cron", &old, &[]);
        self.pick(&[Self::idle_agent, Self::bursting_shipper])(self, &mut cron);
        self.template.programs.push(cron);
        Some("new image repository, add cron on the old one".into())
    }

    fn remove_sidecar(&mut self) -> Option<String> {
        let position = self.pick_position(|program| !program.is_app)?;
        Some(format!("remove {}", self.template.programs.remove(position).container.name))
    }

    /// Up to tenfold either way. An app's request mostly falls because the app has become cheaper.
    fn change_request(&mut self) -> Option<String> {
        let position = self.pick_position(|program| program.container.cpu_request.is_some())?;
        let factor = self.pick(&[0.1, 0.25, 0.5, 2.0, 4.0, 10.0]);
        let cost_follows = self.chance(if factor < 1.0 { 0.7 } else { 0.3 });
        let program = &mut self.template.programs[position];
        let limit = program.container.cpu_limit;
        program.resize(factor);
        if program.is_app && factor > 1.0 {
            program.hidden_threads = program.hidden_threads.map(|threads| threads * factor as u32);
        }
        if program.is_app && cost_follows {
            program.scale_cost(factor);
            program.resting *= factor;
        } else if factor < 1.0 {
            program.container.cpu_limit = limit;
        }
        Some(format!("request of {} ×{factor}", program.container.name))
    }

    fn move_cost(&mut self) -> Option<String> {
        let id = self.app().id;
        let position = self.pick_position(|program| program.serves_load() && program.id != id)?;
        let [(_, loss), (_, gain)] = self.draw_cost_move(&self.template.programs[position].clone());
        self.app().scale_cost(loss);
        let to = &mut self.template.programs[position];
        to.scale_cost(gain);
        Some(format!("cost of the app ×{loss:.1} and of {} ×{gain:.1}", to.container.name))
    }
}
