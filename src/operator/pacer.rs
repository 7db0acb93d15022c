//! Spreads a fleet's migrations out, so that a bad surprise can be seen before it is everywhere.

use std::collections::VecDeque;
use std::sync::Mutex;

use chrono::TimeDelta;

use super::supervisor::lock;
use crate::api::Time;

pub struct Pacer {
    per_minute: usize,
    /// The latest turns given out, at most `per_minute` of them.
    turns: Mutex<VecDeque<Time>>,
}

impl Pacer {
    pub fn new(per_minute: usize) -> Self {
        Self { per_minute, turns: Mutex::default() }
    }

    /// The caller's turn: first come, first served, and no more than the limit in any minute.
    pub fn reserve(&self, now: Time) -> Time {
        let mut turns = lock(&self.turns);
        let oldest = if turns.len() >= self.per_minute { turns.pop_front() } else { None };
        let turn = oldest.map_or(now, |oldest| now.max(oldest + TimeDelta::minutes(1)));
        turns.push_back(turn);
        turn
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_minute_holds_more_turns_than_the_limit() {
        let pacer = Pacer::new(2);
        let asked =
            [0, 0, 0, 10, 10, 300].map(|second| Time::UNIX_EPOCH + TimeDelta::seconds(second));
        assert_eq!(asked.map(|now| pacer.reserve(now).timestamp()), [0, 0, 60, 60, 120, 300]);
    }
}
