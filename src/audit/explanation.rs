//! Everything there is to say about one HPA, as one value for the terminal, JSON and HTML.

use serde::Serialize;

use super::working::{MetricWorking, decision, metric_workings};
use super::{Case, Evidence, Finding};
use crate::analysis::Sample;
use crate::analysis::replay::replay;
use crate::api::{
    Metric, Millicores, Resource, SidecarStatus, Time, Verdict, describe_metrics, same_metrics,
};
use crate::plan::Advice;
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
    #[serde(skip)]
    pub scales_on_pod: bool,
    pub metrics: Vec<MetricWorking>,
    /// The steps from the metrics' answers to the replica count.
    pub decision: Vec<String>,
    pub verdict: Option<Verdict>,
    pub message: String,
    pub evidence: Evidence,
    pub sidecars: Vec<SidecarStatus>,
    pub recommended_metrics: Vec<Metric>,
    pub projected_replicas: Option<u32>,
    pub findings: Vec<Finding>,
    pub replays: Vec<Replay>,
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

/// The window's load, run again under one list of metrics.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replay {
    pub name: &'static str,
    pub metrics: String,
    pub starved_minutes: u64,
    pub replica_hours: u64,
    #[serde(skip)]
    pub replicas: Vec<(Time, u32)>,
}

impl Case<'_> {
    pub fn explain(&self, samples: Vec<Sample>) -> Explanation {
        let advice = self.advice.as_ref().ok();
        let round = self.round();
        let mut findings = self.findings();
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        findings.extend(super::rules::gaps(self.survey));
        let (containers, pod) = self.cpu_table();
        Explanation {
            namespace: self.hpa.id.namespace.clone(),
            hpa: self.hpa.id.name.clone(),
            target: self.hpa.target.to_string(),
            replicas: self.replicas(),
            min_replicas: self.hpa.min_replicas,
            max_replicas: self.hpa.max_replicas,
            app_container: self.app().map(str::to_owned),
            containers,
            pod,
            scales_on_pod: self.hpa.metrics.iter().any(Metric::is_pod_cpu),
            metrics: metric_workings(self, round.as_ref()),
            decision: decision(self, round.as_ref()),
            verdict: advice.map(|advice| advice.assessment.verdict),
            message: as_sentence(&self.verdict_in_words()),
            evidence: self.evidence,
            sidecars: advice.map(|a| a.assessment.sidecar_statuses()).unwrap_or_default(),
            recommended_metrics: advice.map(|a| a.recommended.metrics.clone()).unwrap_or_default(),
            projected_replicas: advice.and_then(|advice| advice.recommended.projected),
            findings,
            replays: advice.map(|advice| self.replays(advice, &samples)).unwrap_or_default(),
            samples,
        }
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

    fn replays(&self, advice: &Advice, samples: &[Sample]) -> Vec<Replay> {
        let (today, recommended) = (&self.hpa.metrics, &advice.recommended.metrics);
        let run = |(name, metrics): (&'static str, &Vec<Metric>)| {
            let Advice { shape, app, assessment, .. } = advice;
            let run = replay(samples, shape, app, assessment, metrics, self.hpa);
            Replay {
                name,
                metrics: describe_metrics(metrics),
                starved_minutes: run.score.starved_minutes.round() as u64,
                replica_hours: run.score.replica_hours.round() as u64,
                replicas: run.replicas,
            }
        };
        let changed = (!same_metrics(today, recommended)).then_some(("recommended", recommended));
        let can_replay = samples.len() > 1 && today.iter().any(|metric| metric.cpu().is_some());
        [("today", today)].into_iter().chain(changed).filter(|_| can_replay).map(run).collect()
    }
}
