//! Recorded series, read from CSV.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, NaiveDateTime};
use sidecar_hpa::analysis::replay::SYNC_PERIOD;

/// The sync periods in a week.
pub const WEEK: usize = 7 * 86_400 / SYNC_PERIOD.num_seconds() as usize;
/// The app's total CPU at its busiest, in millicores.
pub const PEAK: f64 = 15_000.0;

/// A CSV file with a header, times in its first column and numbers in the wanted ones.
pub struct Table {
    pub seconds: Vec<f64>,
    pub columns: Vec<Vec<f64>>,
}

impl Table {
    /// Reads the columns with these names, or with none given the only one beside the time.
    pub fn read(path: &Path, names: &[String]) -> Result<Self> {
        Self::parse(path, names).with_context(|| format!("cannot read {}", path.display()))
    }

    fn parse(path: &Path, names: &[String]) -> Result<Self> {
        let mut reader = csv::ReaderBuilder::new().trim(csv::Trim::All).from_path(path)?;
        let header = reader.headers()?.clone();
        ensure!(header.get(0).and_then(seconds).is_none(), "line 1 must name the columns");
        let position = |name: &String| {
            let found = header.iter().position(|column| column.eq_ignore_ascii_case(name));
            found.with_context(|| format!("line 1 has no column {name}"))
        };
        let mut wanted = names.iter().map(position).collect::<Result<Vec<_>>>()?;
        if wanted.is_empty() {
            ensure!(header.len() == 2, "line 1 must name two columns, with a comma between them");
            wanted.push(1);
        }

        let mut table = Self { seconds: Vec::new(), columns: vec![Vec::new(); wanted.len()] };
        for record in reader.records() {
            let record = record?;
            if record.iter().all(str::is_empty) {
                continue;
            }
            let (line, time) = (record.position().map_or(0, csv::Position::line), &record[0]);
            let at = seconds(time).with_context(|| {
                format!(
                    "line {line}: {time:?} is neither seconds nor a time like 2014-07-01 00:30:00"
                )
            })?;
            ensure!(
                table.seconds.last() <= Some(&at),
                "line {line}: {time} is before the line above"
            );
            table.seconds.push(at);
            for (column, &index) in table.columns.iter_mut().zip(&wanted) {
                let text = &record[index];
                let value = text.parse().ok().filter(|value| (0.0..f64::INFINITY).contains(value));
                column.push(value.with_context(|| {
                    format!("line {line}: {text:?} is not a number from zero up, like 12.5")
                })?);
            }
        }
        ensure!(!table.seconds.is_empty(), "it has no rows");
        Ok(table)
    }
}

fn seconds(text: &str) -> Option<f64> {
    let local = |format| NaiveDateTime::parse_from_str(text, format).ok().map(|t| t.and_utc());
    let time = (DateTime::parse_from_rfc3339(text).ok().map(|time| time.to_utc()))
        .or_else(|| ["%F %T%.f", "%FT%T%.f", "%F %R"].into_iter().find_map(local));
    time.map(|time| time.timestamp() as f64).or(text.parse().ok().filter(|s: &f64| s.is_finite()))
}

/// Two weeks of a series, with a value for each sync period.
pub struct Trace {
    pub name: String,
    pub values: Vec<f64>,
}

impl Trace {
    /// `first_week` counts from 0. A recording may end up to an hour early.
    pub fn read(path: &Path, first_week: usize) -> Result<Self> {
        let Table { seconds, columns } = Table::read(path, &[])?;
        let interpolate = |step: usize| {
            let at = seconds[0] + step as f64 * SYNC_PERIOD.as_seconds_f64();
            let next = seconds.partition_point(|&time| time <= at);
            let progress = (at - seconds[next - 1]) / (seconds.get(next)? - seconds[next - 1]);
            Some(columns[0][next - 1] * (1.0 - progress) + columns[0][next] * progress)
        };
        let values: Vec<_> = (first_week * WEEK..).take(2 * WEEK).map_while(interpolate).collect();
        ensure!(
            values.len() + WEEK / (7 * 24) >= 2 * WEEK,
            "{} ends before its week {} does",
            path.display(),
            first_week + 2
        );
        ensure!(values.iter().any(|&value| value > 0.0), "{} is all zeros", path.display());
        Ok(Self { name: path.file_stem().unwrap_or_default().display().to_string(), values })
    }

    /// Past its end, it starts again.
    pub fn at(&self, step: usize) -> f64 {
        self.values[step % self.values.len()]
    }

    fn with_peak(mut self, peak: f64) -> Self {
        let highest = self.values.iter().copied().fold(0.0, f64::max);
        self.values.iter_mut().for_each(|value| *value *= peak / highest);
        self
    }
}

/// All that a pod is asked to do over two weeks.
pub struct Traffic {
    /// The app's total CPU.
    pub app: Trace,
    /// Traffic that only a front proxy serves. It has the same peak.
    pub side: Trace,
    /// A bursty sidecar's activity, in percent.
    pub bursts: Trace,
}

impl Traffic {
    /// The taxi and the Azure trace, each with the other as its side traffic.
    pub fn smooth(folder: &Path, first_week: usize) -> Result<[Self; 2]> {
        let (taxi, azure) = (("nyc-taxi.csv", first_week), ("azure-cpu.csv", first_week));
        Ok([Self::read(folder, taxi, azure)?, Self::read(folder, azure, taxi)?])
    }

    /// The load balancer's trace, which has only two weeks.
    pub fn spiky(folder: &Path) -> Result<Self> {
        Self::read(folder, ("elb-requests.csv", 0), ("nyc-taxi.csv", 0))
    }

    fn read(folder: &Path, app: (&str, usize), side: (&str, usize)) -> Result<Self> {
        let read = |(file, first_week): (&str, usize)| Trace::read(&folder.join(file), first_week);
        Ok(Self {
            app: read(app)?.with_peak(PEAK),
            side: read(side)?.with_peak(PEAK),
            bursts: read(("ec2-bursty.csv", 0))?,
        })
    }
}
