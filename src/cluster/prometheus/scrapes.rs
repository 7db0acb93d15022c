//! How a workload's containers are scraped, which decides how their counters can be read.

use super::connection::TimeSeries;

/// Suits scrapes up to 75 s apart, for a workload of which nothing else is known.
const USUAL_INTERVAL: i64 = 75;
/// cAdvisor's readings can be this old when they are scraped, and carry their own time.
const CADVISOR_DELAY: i64 = 30;
/// Room for a scrape that is a little late.
const SCRAPE_JITTER: i64 = 2;
/// A scraper's own timestamps are whole seconds apart, give or take this much.
const WHOLE_SECOND_TOLERANCE: f64 = 0.05;

/// All times are in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Scrapes {
    pub interval: i64,
    /// The readings carry the time of the scrape, and not the time at which cAdvisor took them.
    pub lacks_timestamps: bool,
    /// How many series there are at one time.
    pub series: usize,
}

impl Scrapes {
    /// From series whose values are the timestamps of their readings. `None` without two readings.
    pub fn of(timestamps: &[TimeSeries]) -> Option<Self> {
        let mut gaps = Vec::new();
        for series in timestamps {
            let times = Vec::from_iter(series.points().map(|(_, time)| time));
            gaps.extend(times.array_windows().map(|[a, b]| b - a).filter(|&gap| gap > 0.0));
        }
        if gaps.is_empty() {
            return None;
        }
        let is_whole = |gap: &&f64| (*gap - gap.round()).abs() <= WHOLE_SECOND_TOLERANCE;
        let lacks_timestamps = gaps.iter().filter(is_whole).count() * 3 > gaps.len();
        let middle = gaps.len() / 2;
        let interval = gaps.select_nth_unstable_by(middle, f64::total_cmp).1.round();
        Some(Self {
            interval: interval.clamp(1.0, 3600.0) as i64,
            lacks_timestamps,
            series: timestamps.len(),
        })
    }

    /// What suits both.
    pub fn cautious(self, other: Self) -> Self {
        Self {
            interval: self.interval.max(other.interval),
            lacks_timestamps: self.lacks_timestamps || other.lacks_timestamps,
            series: self.series.max(other.series),
        }
    }

    /// The shortest time that always holds two readings. A deleted pod is gone from it about as
    /// soon as its next scrape fails to come.
    pub fn lookback(self) -> i64 {
        2 * self.interval + if self.lacks_timestamps { SCRAPE_JITTER } else { CADVISOR_DELAY }
    }
}

impl Default for Scrapes {
    fn default() -> Self {
        Self { interval: USUAL_INTERVAL, lacks_timestamps: true, series: 0 }
    }
}
