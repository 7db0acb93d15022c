//! Everything there is to say about one HPA, as one value for the terminal, JSON and HTML.

use serde::Serialize;

use super::arithmetic::{MetricArithmetic, decision, metric_arithmetic};
use super::migration::{MigrationEffect, RoundedScore};
use super::{Case, Evidence, Finding};
use crate::analysis::Sample;
use crate::api::{Metric, Millicores, Resource, SidecarStatus, Time, Verdict, describe_metrics};
use crate::sizing::{BestFix, PricedRemedy, RemedyKind};
use crate::words::{as_sentence, percent};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub namespace: String,
    pub hpa: String,
    pub target: String,
    pub replicas: u32,
    pub min_replicas: u32,
    pub max_replicas: u32,
    pub app_container: Option<String>,
    pub containers: Vec<ContainerCpu>,
    /// What a pod-wide CPU metric reads.
    pub pod: ContainerCpu,
    /// Whether the HPA has such a metric, and it reads that percentage.
    #[serde(skip)]
    pub scales_on_pod: bool,
    pub metrics: Vec<MetricArithmetic>,
    /// The steps from the metrics' answers to the replica count.
    pub decision: Vec<String>,
    pub verdict: Option<Verdict>,
    pub message: String,
    pub evidence: Evidence,
    pub sidecars: Vec<SidecarStatus>,
    pub recommended_metrics: Vec<Metric>,
    pub projected_replicas: Option<u32>,
    /// A container is throttled or maxReplicas is reached, so the load may call for more.
    pub projected_is_lower_bound: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub best_fix: Option<BestFix>,
    /// For each sidecar that could not be sized, a sentence that says why.
    pub not_sized: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub migration: Option<MigrationEffect>,
    pub findings: Vec<Finding>,
    /// Each way to change sizes and metrics, after the workload as it is.
    pub options: Vec<PricedOption>,
    /// The first of those as `today`, and the best as `recommended` if that is another.
    pub replays: Vec<PricedOption>,
    /// Prometheus's samples, for the charts.
    #[serde(skip)]
    pub samples: Vec<Sample>,
}

/// Millicores per pod.
#[derive(Debug, Serialize)]
pub struct ContainerCpu {
    pub name: String,
    pub usage: Option<Millicores>,
    pub request: Option<Millicores>,
    pub limit: Option<Millicores>,
    /// In percent of the request.
    pub utilization: Option<u64>,
}

/// The window's load, run again under one list of metrics and one set of sizes.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PricedOption {
    pub name: String,
    pub metrics: String,
    pub is_best: bool,
    #[serde(flatten)]
    pub score: RoundedScore,
    #[serde(skip)]
    pub replicas: Vec<(Time, u32)>,
}

impl Case<'_> {
    pub fn explain(&self) -> Explanation {
        let advice = self.advice.as_ref().ok();
        let recommended = advice.map(|advice| advice.recommended.clone()).unwrap_or_default();
        let mut findings = self.findings();
        findings.sort_by_key(|finding| (std::cmp::Reverse(finding.severity), finding.code));
        findings.extend(super::rules::gaps(self.view));
        let (containers, pod) = self.cpu_table();
        let withheld = self.remedies().into_iter().flat_map(|remedies| &remedies.sizes.withheld);
        let (options, replays) = self.options();
        Explanation {
            namespace: self.hpa.id.namespace.clone(),
            hpa: self.hpa.id.name.clone(),
            target: self.hpa.target.to_string(),
            replicas: self.replicas(),
            min_replicas: self.hpa.min_replicas,
            max_replicas: self.hpa.max_replicas,
            app_container: self.app().map(str::to_owned),
            containers,
            scales_on_pod: self
                .pod_reading()
                .is_some_and(|reads| pod.utilization == Some(reads.into())),
            pod,
            metrics: metric_arithmetic(self),
            decision: decision(self),
            verdict: advice.map(|advice| advice.assessment.verdict),
            message: as_sentence(&self.verdict_in_words()),
            evidence: self.evidence,
            sidecars: advice.map(|a| a.sidecar_statuses(self.samples())).unwrap_or_default(),
            recommended_metrics: recommended.metrics,
            projected_replicas: recommended.projected,
            projected_is_lower_bound: recommended.is_lower_bound,
            best_fix: self.best_fix(),
            not_sized: withheld.map(|withheld| withheld.reason.clone()).collect(),
            migration: MigrationEffect::of(self),
            findings,
            options,
            replays,
            samples: self.samples().to_vec(),
        }
    }

    fn options(&self) -> (Vec<PricedOption>, Vec<PricedOption>) {
        let Some(remedies) = self.remedies() else { return Default::default() };
        let priced = |name: &str, option: &PricedRemedy| PricedOption {
            name: name.into(),
            metrics: describe_metrics(&option.remedy.metrics),
            is_best: option.remedy.kind == remedies.best.kind,
            score: option.score.into(),
            replicas: option.replicas.clone(),
        };
        let all =
            remedies.options.iter().map(|option| priced(&option.remedy.kind.to_string(), option));
        let today = remedies.untouched().map(|option| priced("today", option));
        let best = remedies.best_priced().filter(|best| best.remedy.kind != RemedyKind::Untouched);
        let best = best.map(|option| priced("recommended", option));
        (all.collect(), today.into_iter().chain(best).collect())
    }

    fn cpu_table(&self) -> (Vec<ContainerCpu>, ContainerCpu) {
        let row = |name: &str, usage: Option<f64>, request: Option<u64>, limit| ContainerCpu {
            name: name.into(),
            usage: usage.map(|usage| usage.round() as u64),
            request,
            limit,
            utilization: usage.zip(request).and_then(|(usage, request)| percent(usage, request)),
        };
        let containers =
            || self.shape.containers.iter().map(|c| (c, self.usage_of(&c.name, Resource::Cpu)));
        let total = containers().filter_map(|(_, usage)| usage).reduce(|sum, usage| sum + usage);
        (
            containers()
                .map(|(c, usage)| row(&c.name, usage, c.cpu_request, c.cpu_limit))
                .collect(),
            row("whole pod", total, self.shape.total_request(Resource::Cpu), None),
        )
    }

    fn verdict_in_words(&self) -> String {
        let advice = match &self.advice {
            Ok(advice) => advice,
            Err(problem) => return problem.to_string(),
        };
        let assessment = &advice.assessment;
        let app = self.shape.container(&advice.app).and_then(|app| app.cpu_request);
        let level = assessment.effective_target.zip(app).and_then(|(cpu, app)| percent(cpu, app));

        match (self.evidence, level) {
            (Evidence::CurrentUsage, Some(level)) if assessment.is_counting => format!(
                "A pod-wide metric reaches its target with {} at about {level}%, so nothing hides it now",
                advice.app,
            ),
            (Evidence::CurrentUsage | Evidence::Requests, _) if assessment.is_counting => {
                "There is no usage to judge by".into()
            }
            _ if assessment.verdict == Verdict::Proportional => assessment.message.to_string(),
            _ => super::rules::cause(self, advice),
        }
    }
}
