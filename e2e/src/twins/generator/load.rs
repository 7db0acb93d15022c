//! The load over time: waves, noise, steps, spikes, and the bursts of log shippers.

use std::f64::consts::TAU;

use super::{Generator, normal};
use crate::twins::program::{REQUESTS, STREAM_NAMES};
use crate::twins::scenario::{Action, END, Load, MINUTE, START};

/// How much of the noise carries over from one tick to the next. It lasts about three minutes.
const NOISE_MEMORY: f64 = 0.92;
const HIGHEST_LEVEL: f64 = 3.5;
const LOWEST_LEVEL: f64 = 0.1;

impl Generator {
    /// `replicas` is what the requests need on average.
    pub(super) fn draw_load(&mut self, replicas: f64) {
        self.load = vec![Load::default(); END];
        for stream in 0..STREAM_NAMES.len() {
            let mean = replicas * if stream == REQUESTS { 1.0 } else { self.between(0.2, 1.0) };
            let swing = if self.chance(0.2) { 0.0 } else { self.between(0.1, 0.6) };
            let (period, phase) = (self.minutes(120..=1440) as f64, self.rng.f64());
            let spread = self.between(0.01, 0.06) * (1.0 - NOISE_MEMORY.powi(2)).sqrt();
            let mut noise = 0.0;
            for (tick, load) in self.load.iter_mut().enumerate() {
                noise = noise * NOISE_MEMORY + spread * normal(&mut self.rng);
                let wave = swing * (TAU * (tick as f64 / period + phase)).sin();
                load.streams[stream] = mean * (1.0 + wave) * (1.0 + noise);
            }
        }
        let mut at = self.minutes(0..=60);
        let longest_pause = self.pick(&[15, 40, 120]);
        while at < END {
            let length = self.minutes(1..=8);
            self.load[at..].iter_mut().take(length).for_each(|load| load.is_bursting = true);
            at += length + self.minutes(5..=longest_pause);
        }
        if self.chance(0.1) {
            self.begin_with_quiet_spell();
        }
    }

    fn begin_with_quiet_spell(&mut self) {
        let (ends, level) = (START + self.minutes(30..=200), self.between(0.002, 0.1));
        for load in &mut self.load[..ends] {
            load.streams = load.streams.map(|amount| amount * level);
        }
        self.schedule(ends, |this| _ = this.emit("the quiet spell ends", Action::ChangeLoad));
    }

    /// Each stream is as likely as the number of containers that serve it.
    fn pick_stream(&mut self) -> usize {
        let served = self.programs().flat_map(|program| program.cost.iter().enumerate());
        let streams: Vec<_> = served.filter(|(_, cost)| **cost > 0.0).map(|(at, _)| at).collect();
        self.pick(&streams)
    }

    pub(super) fn step_load(&mut self) {
        let stream = self.pick_stream();
        let (up, down) = (self.between(1.5, 3.5), self.between(0.15, 0.7));
        let level = self.levels[stream];
        let goes_up = level * down < LOWEST_LEVEL || (level < 2.5 && self.chance(0.6));
        let factor = if goes_up { up.min(HIGHEST_LEVEL / level) } else { down };
        self.levels[stream] *= factor;
        let ramp = self.pick(&[1, 2 * MINUTE, 5 * MINUTE, 20 * MINUTE]);
        for (elapsed, load) in self.load[self.now..].iter_mut().enumerate() {
            let progress = ((elapsed + 1) as f64 / ramp as f64).min(1.0);
            load.streams[stream] *= 1.0 + (factor - 1.0) * progress;
        }
        self.emit(format!("{} ×{factor:.1}", STREAM_NAMES[stream]), Action::ChangeLoad);
    }

    pub(super) fn spike_load(&mut self) {
        let stream = self.pick_stream();
        let (factor, length) = (self.between(1.5, 4.0), self.minutes(2..=20));
        for load in self.load[self.now..].iter_mut().take(length) {
            load.streams[stream] *= factor;
        }
        let text = format!("{} ×{factor:.1} for {} min", STREAM_NAMES[stream], length / MINUTE);
        self.emit(text, Action::ChangeLoad);
    }

    pub(super) fn long_burst(&mut self) {
        if self.programs().all(|program| program.burst == 0.0) {
            return self.spike_load();
        }
        let length = self.minutes(5..=45);
        self.load[self.now..].iter_mut().take(length).for_each(|load| load.is_bursting = true);
        self.emit(format!("burst for {} min", length / MINUTE), Action::ChangeLoad);
    }
}
