//! When one object's status is written.
//!
//! A new state is saved at once, other news under a rate limit, and numbers alone every few
//! minutes. News is measured against our own last write as well as against what is stored, so two
//! instances that disagree do not answer each other's writes for ever.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use chrono::TimeDelta;

use super::retry::Retry;
use crate::api::Time;

/// Numbers and history alone are saved no more often than this: under six times an hour.
const REFRESH: TimeDelta = TimeDelta::seconds(601);
/// Each object waits up to this much longer, so that a fleet's saves drift apart.
const REFRESH_SPREAD_SECONDS: u64 = 120;
const RETRY: [TimeDelta; 2] = [TimeDelta::milliseconds(500), TimeDelta::minutes(1)];
const NEWS: Rate = Rate { burst: 10, then_every: TimeDelta::seconds(5) };
/// For putting back what another writer has replaced.
const REWRITES: Rate = Rate { burst: 3, then_every: TimeDelta::minutes(1) };
/// How long a status that is about to be outdated may wait.
const PROVISIONAL_WAIT: TimeDelta = TimeDelta::seconds(3);
/// A dry run leaves the status to another writer for this long after that one's last change.
const DRY_RUN_SILENCE: TimeDelta = TimeDelta::minutes(30);

/// A status, as far as it decides whether to write.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Digest {
    pub state: u64,
    /// Everything but the state and the numbers.
    pub summary: u64,
    pub has_projection: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Urgency {
    /// A first sample or another attempt to write the HPA is about to change it.
    Provisional,
    Normal,
    /// The history is to be saved now.
    Flush,
}

#[derive(Debug, PartialEq)]
pub enum Due {
    Now,
    At(Time),
    /// Not before something changes.
    No,
}

pub struct StatusSchedule {
    dry_run: bool,
    refresh_interval: TimeDelta,
    /// When status was last written, or we began to look after it.
    saved_at: Time,
    /// What we last wrote, or found at the start.
    sent: Option<Digest>,
    retry: Option<Retry>,
    news: RateLimit,
    rewrites: RateLimit,
    provisional_since: Option<Time>,
    silent_until: Option<Time>,
}

impl Digest {
    fn adds_to(self, other: Self) -> bool {
        (self.state, self.summary) != (other.state, other.summary)
            || (self.has_projection && !other.has_projection)
    }
}

impl StatusSchedule {
    pub fn new(uid: Option<&str>, dry_run: bool, now: Time) -> Self {
        let spread = TimeDelta::seconds((hash(uid) % REFRESH_SPREAD_SECONDS) as i64);
        Self {
            dry_run,
            refresh_interval: REFRESH + spread,
            saved_at: now,
            sent: None,
            retry: None,
            news: RateLimit::default(),
            rewrites: RateLimit::default(),
            provisional_since: None,
            silent_until: None,
        }
    }

    /// When to replace `stored` with `wanted`. After [`Due::Now`] it counts as sent.
    pub fn due(&mut self, stored: Digest, wanted: Digest, urgency: Urgency, now: Time) -> Due {
        if let Some(retry) = self.retry.filter(|retry| now < retry.at) {
            return Due::At(retry.at);
        }
        let sent = *self.sent.get_or_insert(stored);
        if self.dry_run && stored != sent {
            (self.sent, self.silent_until) = (Some(stored), Some(now + DRY_RUN_SILENCE));
        }
        if self.silent_until.is_some_and(|until| now < until) {
            return Due::No;
        }
        if urgency != Urgency::Provisional {
            self.provisional_since = None;
        }

        let is_stale = now.signed_duration_since(self.saved_at).abs() >= self.refresh_interval;
        if urgency != Urgency::Flush && self.retry.is_none() && !is_stale {
            if !wanted.adds_to(stored) {
                self.sent = Some(stored);
                return Due::No;
            }
            if let Some(until) = self.wait_of_news([stored, sent, wanted], urgency, now) {
                return Due::At(until);
            }
        }
        (self.saved_at, self.sent) = (now, Some(wanted));
        Due::Now
    }

    pub fn finished(&mut self, ok: bool) {
        if ok {
            self.retry = None;
        } else {
            (self.retry, self.sent) = (Some(Retry::after(self.retry, RETRY)), None);
        }
    }

    fn wait_of_news(
        &mut self,
        [stored, sent, wanted]: [Digest; 3],
        urgency: Urgency,
        now: Time,
    ) -> Option<Time> {
        if urgency == Urgency::Provisional {
            let until = *self.provisional_since.get_or_insert(now) + PROVISIONAL_WAIT;
            if now < until {
                return Some(until);
            }
        }
        if wanted.state != sent.state && wanted.state != stored.state {
            None
        } else if wanted.adds_to(sent) {
            self.news.take(NEWS, now).err()
        } else {
            self.rewrites.take(REWRITES, now).err()
        }
    }
}

pub fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

struct Rate {
    burst: i32,
    then_every: TimeDelta,
}

/// A token bucket, kept as the time at which it is full again.
#[derive(Default)]
struct RateLimit {
    full_at: Time,
}

impl RateLimit {
    /// Takes a token, or tells when there is one.
    fn take(&mut self, Rate { burst, then_every }: Rate, now: Time) -> Result<(), Time> {
        // The upper bound matters only after the clock has been set back.
        self.full_at = self.full_at.clamp(now, now + then_every * burst);
        let available_at = self.full_at - then_every * (burst - 1);
        if now < available_at {
            return Err(available_at);
        }
        self.full_at += then_every;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Time {
        Time::UNIX_EPOCH + TimeDelta::seconds(second)
    }

    fn status(state: u64, summary: u64) -> Digest {
        Digest { state, summary, has_projection: false }
    }

    #[test]
    fn a_fleet_refreshes_under_six_times_an_hour_and_not_all_at_once() {
        let mut per_sample = [0; 4];
        for number in 0..1000 {
            let uid = format!("uid-{number}");
            let interval = StatusSchedule::new(Some(&uid), false, at(0)).refresh_interval;
            assert!(interval * 6 > TimeDelta::hours(1));
            per_sample[(interval - REFRESH).num_seconds() as usize / 30] += 1;
        }
        assert!(per_sample.iter().all(|&objects| objects < 300), "{per_sample:?}");
    }

    #[test]
    fn a_condition_that_flaps_is_limited_and_a_new_state_is_not() {
        let mut schedule = StatusSchedule::new(None, false, at(0));
        let mut due = |stored, wanted| schedule.due(stored, wanted, Urgency::Normal, at(0));
        for flap in 0..10 {
            assert_eq!(due(status(1, flap), status(1, flap + 1)), Due::Now);
        }
        assert_eq!(due(status(1, 10), status(1, 11)), Due::At(at(5)));
        assert_eq!(due(status(1, 10), status(2, 11)), Due::Now);
    }

    #[test]
    fn a_provisional_status_is_written_if_nothing_better_comes() {
        let mut schedule = StatusSchedule::new(None, false, at(0));
        let mut due = |now| schedule.due(status(0, 0), status(1, 1), Urgency::Provisional, now);
        assert_eq!(
            [due(at(0)), due(at(2)), due(at(3))],
            [Due::At(at(3)), Due::At(at(3)), Due::Now]
        );
    }

    /// Each instance's writes in five minutes, if both look ten times a second.
    fn writes_of_two_that_disagree(dry_run: [bool; 2]) -> ([u32; 2], Digest) {
        let mut schedules = dry_run.map(|dry_run| StatusSchedule::new(None, dry_run, at(0)));
        let (mut writes, mut stored) = ([0; 2], Digest::default());
        for tenth in 0..3000 {
            for (number, schedule) in schedules.iter_mut().enumerate() {
                let wanted = status(number as u64 + 1, number as u64 + 1);
                if schedule.due(stored, wanted, Urgency::Normal, at(tenth / 10)) == Due::Now {
                    writes[number] += 1;
                    stored = wanted;
                }
            }
        }
        (writes, stored)
    }

    #[test]
    fn a_dry_run_yields_and_two_operators_take_turns_slowly() {
        assert_eq!(writes_of_two_that_disagree([false, true]), ([2, 1], status(1, 1)));
        assert_eq!(writes_of_two_that_disagree([false, false]).0, [8, 8]);
    }
}
