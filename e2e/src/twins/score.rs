//! Harm and benefit, for one scenario and for many.

use std::fmt;

use sidecar_hpa::model::formula::Rules;

const BENEFIT_LOSERS_SHOWN: usize = 15;
/// The ideal HPA could not serve a scenario in which it starved this long at `maxReplicas`.
const UNSERVABLE_MINUTES: f64 = 30.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RunScore {
    pub starved_minutes: f64,
    /// Those of them that came when the operator had had time for a verdict.
    pub late_starved_minutes: f64,
    /// Those of them at `maxReplicas`.
    pub capped_minutes: f64,
    pub replica_hours: f64,
}

/// How one scenario's three runs went.
#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    pub seed: u64,
    pub rules: Rules,
    pub description: String,
    /// The operator's writes to the HPA.
    pub writes: usize,
    pub ours: RunScore,
    pub untouched: RunScore,
    pub ideal: RunScore,
}

type Measure = fn(&RunScore) -> f64;

impl Comparison {
    pub fn is_harmful(&self) -> bool {
        self.starves_more() || self.costs_more()
    }

    fn starves_more(&self) -> bool {
        let worse_twin = self.untouched.starved_minutes.max(self.ideal.starved_minutes);
        self.ours.starved_minutes > (worse_twin + 5.0).max(worse_twin * 1.1)
    }

    fn costs_more(&self) -> bool {
        self.ours.replica_hours > self.untouched.replica_hours.max(self.ideal.replica_hours) * 1.25
    }

    /// The starvation that the ideal HPA removes.
    fn removable(&self, starved: Measure) -> f64 {
        (starved(&self.untouched) - starved(&self.ideal)).max(0.0)
    }

    /// How much of that the operator leaves. Beating the ideal earns nothing.
    fn missed(&self, starved: Measure) -> f64 {
        let excess = (starved(&self.ours) - starved(&self.ideal)).max(0.0);
        if self.removable(starved) > 0.0 { excess } else { 0.0 }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, description, writes, ours, untouched, ideal, .. } = self;
        let figures = |measure: Measure| {
            format!("{:.0}/{:.0}/{:.0}", measure(ours), measure(untouched), measure(ideal))
        };
        let harm = match (self.starves_more(), self.costs_more()) {
            (true, true) => "starves and costs more",
            (true, false) => "starves more",
            (false, true) => "costs more",
            (false, false) => "no harm",
        };
        let starved = figures(|score| score.starved_minutes);
        let hours = figures(|score| score.replica_hours);
        write!(f, "seed {seed}: {harm}; starved {starved}, replica-hours {hours}, ")?;
        write!(f, "{writes} writes | {description}")
    }
}

pub struct Summary(pub Vec<Comparison>);

impl Summary {
    pub fn harmful(&self) -> impl Iterator<Item = &Comparison> {
        self.0.iter().filter(|comparison| comparison.is_harmful())
    }

    /// Of the starvation that the ideal HPA removes once there has been time for a verdict, the
    /// share that the operator removes too.
    pub fn benefit(&self) -> f64 {
        self.benefit_in(|score| score.late_starved_minutes)
    }

    fn benefit_in(&self, starved: Measure) -> f64 {
        1.0 - self.sum(|one| one.missed(starved)) / self.sum(|one| one.removable(starved))
    }

    fn sum(&self, measure: impl Fn(&Comparison) -> f64) -> f64 {
        self.0.iter().map(measure).sum()
    }

    fn write_seeds(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Figures are ours/untouched/ideal.\n\n## Harmful scenarios\n")?;
        self.harmful().try_for_each(|comparison| writeln!(f, "{comparison}"))?;

        writeln!(f, "\n## The scenarios that lose most benefit\n")?;
        let missed = |comparison: &Comparison| comparison.missed(|s| s.late_starved_minutes);
        let mut losers: Vec<_> = self.0.iter().filter(|one| missed(one) > 0.0).collect();
        losers.sort_by(|left, right| missed(right).total_cmp(&missed(left)));
        let mut shown = losers.into_iter().take(BENEFIT_LOSERS_SHOWN);
        shown.try_for_each(|one| writeln!(f, "{:.0} minutes lost, {one}", missed(one)))
    }

    fn write_harm(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Rules | Scenarios | Harmful | Starve more | Cost more |")?;
        writeln!(f, "|---|--:|--:|--:|--:|")?;
        for rules in [Some(Rules::V1_32), Some(Rules::V1_34), Some(Rules::V1_35), None] {
            let count = |counts: fn(&Comparison) -> bool| {
                let under_rules = self.0.iter().filter(|one| rules.is_none_or(|r| r == one.rules));
                under_rules.filter(|one| counts(one)).count()
            };
            writeln!(
                f,
                "| {} | {} | {} | {} | {} |",
                rules.map_or("All".into(), |rules| format!("{rules:?}")),
                count(|_| true),
                count(Comparison::is_harmful),
                count(Comparison::starves_more),
                count(Comparison::costs_more),
            )?;
        }
        Ok(())
    }

    fn write_totals(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Run | Starved minutes | Replica-hours |\n|---|--:|--:|")?;
        let mut row = |name, run: fn(&Comparison) -> RunScore| {
            let starved = self.sum(|one| run(one).starved_minutes);
            writeln!(f, "| {name} | {starved:.0} | {:.0} |", self.sum(|one| run(one).replica_hours))
        };
        row("Ours", |one| one.ours)?;
        row("Untouched", |one| one.untouched)?;
        row("Ideal", |one| one.ideal)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_seeds(f)?;
        writeln!(f, "\n## Totals\n")?;
        self.write_harm(f)?;
        writeln!(f)?;
        self.write_totals(f)?;
        let (most_writes, busiest) =
            self.0.iter().map(|one| (one.writes, one.seed)).max().unwrap_or_default();
        let unservable = self.0.iter().filter(|one| one.ideal.capped_minutes > UNSERVABLE_MINUTES);
        writeln!(
            f,
            "\nBenefit: {:.1}% where there was time for a verdict, {:.1}% over all minutes.\n\
             HPA writes: {:.1} a scenario, and {most_writes} at most, with seed {busiest}.\n\
             The ideal HPA starved for over {UNSERVABLE_MINUTES} minutes at maxReplicas in {} scenarios.",
            self.benefit() * 100.0,
            self.benefit_in(|score| score.starved_minutes) * 100.0,
            self.sum(|one| one.writes as f64) / self.0.len() as f64,
            unservable.count(),
        )
    }
}
