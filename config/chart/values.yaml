image:
  # Where you pushed the image that `make image` builds.
  repository: sidecar-hpa
  # Empty: the chart's appVersion.
  tag: ""
  # Takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One leads; the others keep warm caches.
replicas: 2

# The namespaces to look after. Empty: all, with a ClusterRole. Otherwise one Role in each.
namespaces: []
# A label selector for SidecarAwareAutoscaling objects, so that several releases can share a cluster.
selector: ""
# Measure and report only. The operator's role then has no right to write HPAs.
readOnly: false
# The mode of an HPA that has no sidecar-hpa.dev/mode label on itself, its workload or its namespace:
# Apply, Repair, Recommend or Ignore.
defaultMode: Ignore

keda:
  # Change the cpu triggers of KEDA's ScaledObjects. The operator's role then has the right to patch them.
  enabled: false

sampleInterval: 30s
migrationsPerMinute: 20
logFormat: json
# One of error, warn, info, debug and trace.
logLevel: info
# More arguments for `sidecar-hpa run`, such as --prometheus-timeout=1m.
extraArgs: []
# Serve probes and metrics on IPv6 too. Needed where pods have an IPv6 address first.
ipv6: false

# Reads past CPU use from Prometheus, so that a verdict need not wait for live samples.
prometheus:
  url: ""
  # Label matchers that pick this cluster's series, such as cluster="eu-1".
  selector: ""
  # Sent with each query, such as X-Scope-OrgID: team-a. They show in the pod's spec.
  headers: {}
  # A bearer token, from a Secret in the release's namespace.
  tokenSecret:
    name: ""
    key: token
  # The CA to trust, from a ConfigMap in the release's namespace.
  caConfigMap:
    name: ""
    key: ca.crt

admissionPolicy:
  # Keeps the operator's metrics when Helm, Flux or Argo CD applies an unchanged HPA again. It is
  # installed only where the API server serves MutatingAdmissionPolicy. See docs/gitops.md.
  enabled: true

crd:
  # Turn off for every release but the first. Uninstalling keeps the CRD either way.
  install: true

rbac:
  # Lets the built-in edit and admin roles write SidecarAwareAutoscaling objects, and view read them.
  aggregateToDefaultRoles: false

# Each is off by default, because it needs the Prometheus Operator or Grafana's dashboard sidecar.
monitoring:
  serviceMonitor: false
  prometheusRule: false
  dashboard: false
  # Added to these three objects, for your Prometheus's selectors.
  labels: {}
  alerts:
    # Added to every alert, for your Alertmanager's routes.
    labels: {}
    # By the alert's name, such as SidecarHPADeadHPA: warning. docs/runbook.md has the defaults.
    severities: {}
    # Where your responders can read docs/runbook.md. Each alert links to its own section.
    runbookUrl: docs/runbook.md

# Sized for 10,000 pods; see docs/performance.md.
resources:
  requests:
    cpu: 20m
    memory: 64Mi
  limits:
    memory: 512Mi

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
