# Prometheus alerting rules. The chart adds its release's `lease` to every selector, and its values for
# severities, labels and the runbook's address.
#
# `max by` keeps an alert's identity, and its timer, through a change of leader. A Prometheus that does
# not honor labels moves the workload's namespace to `exported_namespace`, and `label_replace` moves it back.
groups:
  - name: sidecar-hpa
    rules:
      - alert: SidecarHPADeadHPA
        expr: >-
          max by (lease, namespace, name, cause, container_name) (label_replace(
            sidecar_hpa_problem{problem="DeadHPA", mode!="Recommend", cause!="MetricsUnavailable"},
            "namespace", "$1", "exported_namespace", "(.+)")) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: An HPA has no valid metric and does not scale.
          description: &describe >-
            The cause is {{ $labels.cause }}{{ with $labels.container_name }}, in container {{ . }}{{ end }}.
            Run `kubectl describe saa {{ $labels.name }} -n {{ $labels.namespace }}` for the fix.
          runbook_url: docs/runbook.md#sidecarhpadeadhpa
      - alert: SidecarHPASidecarSaturated
        expr: >-
          max by (lease, namespace, name, cause, container_name) (label_replace(
            sidecar_hpa_problem{problem="SidecarSaturated", mode!="Recommend"},
            "namespace", "$1", "exported_namespace", "(.+)")) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A sidecar is throttled at its CPU limit.
          description: *describe
          runbook_url: docs/runbook.md#sidecarhpasidecarsaturated
      - alert: SidecarHPARenameStuck
        expr: >-
          max by (lease, namespace, name, cause, container_name) (label_replace(
            sidecar_hpa_problem{problem="RenameStuck", mode!="Recommend"},
            "namespace", "$1", "exported_namespace", "(.+)")) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A rollout that renames a container has stopped halfway.
          description: *describe
          runbook_url: docs/runbook.md#sidecarhparenamestuck
      - alert: SidecarHPAContested
        expr: >-
          max by (lease, namespace, name, cause, container_name) (label_replace(
            sidecar_hpa_problem{problem="Contested", mode!="Recommend"},
            "namespace", "$1", "exported_namespace", "(.+)")) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Another tool keeps reverting the metrics of an HPA.
          description: *describe
          runbook_url: docs/runbook.md#sidecarhpacontested
      - alert: SidecarHPAStalled
        expr: >-
          max by (lease, namespace, name, cause, container_name) (label_replace(
            sidecar_hpa_problem{problem="Stalled", mode!="Recommend"},
            "namespace", "$1", "exported_namespace", "(.+)")) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The operator cannot act until a spec is corrected.
          description: *describe
          runbook_url: docs/runbook.md#sidecarhpastalled
      - alert: SidecarHPARolledBack
        expr: >-
          max by (lease, namespace, name, cause, container_name) (label_replace(
            sidecar_hpa_problem{problem="RolledBack", mode!="Recommend"},
            "namespace", "$1", "exported_namespace", "(.+)")) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The operator took back a change that did not help.
          description: *describe
          runbook_url: docs/runbook.md#sidecarhparolledback

      - alert: SidecarHPAMetricsUnavailable
        expr: >-
          count by (lease, cause) (max by (lease, cause, namespace, exported_namespace, name) (
            sidecar_hpa_problem{problem="DeadHPA", mode!="Recommend", cause="MetricsUnavailable"}))
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The metrics API gives no CPU use, so HPAs do not scale.
          description: "HPAs that have stopped: {{ $value }}. Check metrics-server with `kubectl top pod -A`."
          runbook_url: docs/runbook.md#sidecarhpametricsunavailable
      - alert: SidecarHPAUnrepairedHPAs
        expr: >-
          sum by (lease) (
            max by (lease, namespace, exported_namespace, name) (sidecar_hpa_problem{problem="DeadHPA", mode="Recommend"})
            or max by (lease) (sidecar_hpa_unenrolled_dead_hpas{})
          ) > 0 unless on (lease) sidecar_hpa_problem{cause="MetricsUnavailable", mode!="Recommend"}
        for: 1h
        labels:
          severity: info
        annotations:
          summary: Some HPAs are dead, and the operator is not allowed to repair them.
          description: "Dead HPAs that are in Recommend mode or not enrolled: {{ $value }}. `sidecar-hpa audit -A` lists them."
          runbook_url: docs/runbook.md#sidecarhpaunrepairedhpas
      # A release whose pods are all gone has no series, so it is known by those of the past day.
      - alert: SidecarHPANoLeader
        expr: >-
          max by (job, lease) (max_over_time(sidecar_hpa_leader{lease!=""}[1d])) unless on (lease) sidecar_hpa_leader{} == 1
          or on () absent(sidecar_hpa_leader{})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No instance of the operator leads.
          description: HPAs keep their metrics, but a renamed container would now stop its HPA. Read the operator's log.
          runbook_url: docs/runbook.md#sidecarhpanoleader
