//! Small objects in one namespace. Unless a test says otherwise, all are about `web`.

use serde_json::{Value, json};
use sidecar_hpa::api::Time;
use sidecar_hpa::audit::{ClusterView, Finding, audit};
use sidecar_hpa::manifests::{ApplyContext, Reader};

pub fn now() -> Time {
    "2027-01-02T12:00:00Z".parse().unwrap()
}

/// Sets the field at a dotted path.
pub fn with(mut object: Value, path: &str, value: Value) -> Value {
    *path.split('.').fold(&mut object, |object, key| &mut object[key]) = value;
    object
}

pub fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// From `app=1000m proxy=100m/200m agent`: request, limit after a slash, or neither.
pub fn containers(shape: &str) -> Value {
    let container = |text: &str| {
        let (name, cpu) = text.split_once('=').unwrap_or((text, ""));
        let (request, limit) = cpu.split_once('/').unwrap_or((cpu, ""));
        let cpu = |amount: &str| json!({"cpu": (!amount.is_empty()).then_some(amount)});
        json!({"name": name, "image": name, "resources": {"requests": cpu(request), "limits": cpu(limit)}})
    };
    shape.split_whitespace().map(container).collect()
}

pub fn template(shape: &str) -> Value {
    json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": containers(shape)}})
}

pub fn deployment(shape: &str) -> Value {
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": template(shape)});
    object("apps/v1", "Deployment", "web", spec)
}

pub fn hpa(metrics: &[Value]) -> Value {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let spec = json!({"scaleTargetRef": target, "maxReplicas": 20, "metrics": metrics});
    object("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec)
}

pub fn pod_cpu(percent: u32) -> Value {
    let target = json!({"type": "Utilization", "averageUtilization": percent});
    json!({"type": "Resource", "resource": {"name": "cpu", "target": target}})
}

pub fn container_cpu(name: &str, percent: u32) -> Value {
    let source = with(pod_cpu(percent)["resource"].take(), "container", name.into());
    json!({"type": "ContainerResource", "containerResource": source})
}

pub fn ours(spec: Value) -> Value {
    let spec = with(spec, "targetRef.name", "web".into());
    object("sidecar-hpa.dev/v1alpha1", "SidecarAwareAutoscaling", "web", spec)
}

pub fn view(objects: &[Value], assumed: &[&str]) -> ClusterView {
    let mut reader = Reader::default();
    reader.read_text("in.json", &json!(objects).to_string());
    let assumed = assumed.iter().map(|text| text.parse().unwrap()).collect();
    let (view, errors) = reader.finish(&ApplyContext { namespace: None, assumed });
    assert!(errors.is_empty(), "{errors:?}");
    view
}

pub struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn of(view: &ClusterView) -> Self {
        Self(audit(std::slice::from_ref(view), None, &[], now()).findings)
    }

    /// Checks the findings, each as `severity Code container`.
    #[track_caller]
    pub fn are(self, expected: &[&str]) -> Self {
        let brief = |finding: &Finding| {
            let container = finding.container.as_deref().unwrap_or_default();
            format!("{} {} {container}", finding.severity, finding.code).trim_end().to_owned()
        };
        assert_eq!(Vec::from_iter(self.0.iter().map(brief)), expected, "{:#?}", self.0);
        self
    }

    /// Checks that the first finding says this, in its message or its fix.
    #[track_caller]
    pub fn say(self, words: &str) -> Self {
        let text = format!("{} {}", self.0[0].message, self.0[0].fix);
        let text = Vec::from_iter(text.split_whitespace()).join(" ");
        assert!(text.contains(words), "{text}");
        self
    }
}
