//! Small manifests as people write them. Each is about `web`.

/// From `app=500m proxy`: a container with a CPU request, and one without. An image is named after
/// its container unless one follows a slash, as in `server/app=500m`.
pub fn deployment(containers: &str) -> String {
    let container = |text: &str| {
        let (name, cpu) =
            text.split_once('=').map_or((text, None), |(name, cpu)| (name, Some(cpu)));
        let (name, image) = name.split_once('/').unwrap_or((name, name));
        let resources = cpu.map(|cpu| {
            format!("        resources:\n          requests:\n            cpu: {cpu}\n")
        });
        format!("      - name: {name}\n        image: {image}\n{}", resources.unwrap_or_default())
    };
    let start = "\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
";
    start.to_owned() + &String::from_iter(containers.split(' ').map(container))
}

pub const HPA: &str = "\
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: web
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  maxReplicas: 9
  metrics:
  - type: Resource
    resource:
      name: cpu
      target:
        type: Utilization
        averageUtilization: 80
";

pub const OUR_OBJECT: &str = "\
apiVersion: sidecar-hpa.dev/v1alpha1
kind: SidecarAwareAutoscaling
metadata:
  name: web
spec:
  mode: Apply
  targetRef: {name: web}
";

pub fn hpa_on(container: &str) -> String {
    HPA.replace("type: Resource", "type: ContainerResource")
        .replace("resource:\n", &format!("containerResource:\n      container: {container}\n"))
}

/// A Deployment and its HPA on the whole pod's CPU.
pub fn scaled(containers: &str) -> String {
    stream(&[&deployment(containers), HPA])
}

pub fn stream(documents: &[&str]) -> String {
    documents.join("---\n")
}

pub fn in_namespace(namespace: &str, manifests: &str) -> String {
    manifests.replace("\nmetadata:\n", &format!("\nmetadata:\n  namespace: {namespace}\n"))
}
