# promtool test rules config/alerts.test.yaml
rule_files: [chart/files/alerts.yaml]
tests:
  - name: each problem fires its own alert, once it has lasted
    interval: 1m
    input_series:
      - series: sidecar_hpa_problem{namespace="shop", name="dead", problem="DeadHPA", cause="MissingRequest", container_name="fluent-bit", mode="Apply"}
        values: 1x70
      - series: sidecar_hpa_problem{namespace="shop", name="saturated", problem="SidecarSaturated", cause="AtLimit", container_name="proxy", mode="Apply"}
        values: 1x70
      - series: sidecar_hpa_problem{namespace="shop", name="stuck", problem="RenameStuck", cause="Bridging", container_name="api", mode="Apply"}
        values: 1x70
      - series: sidecar_hpa_problem{namespace="shop", name="contested", problem="Contested", cause="Reverted", mode="Apply"}
        values: 1x70
      - series: sidecar_hpa_problem{namespace="shop", name="stalled", problem="Stalled", cause="HPANotFound", mode="Apply"}
        values: 1x70
      - series: sidecar_hpa_problem{namespace="shop", name="rolled-back", problem="RolledBack", cause="NoRelief", container_name="app", mode="Apply"}
        values: 1x70
    alert_rule_test:
      - {alertname: SidecarHPADeadHPA, eval_time: 9m}
      - alertname: SidecarHPADeadHPA
        eval_time: 10m
        exp_alerts: &dead
          - exp_labels: {severity: critical, namespace: shop, name: dead, cause: MissingRequest, container_name: fluent-bit}
            exp_annotations:
              summary: An HPA has no valid metric and does not scale.
              description: The cause is MissingRequest, in container fluent-bit. Run `kubectl describe saa dead -n shop` for the fix.
              runbook_url: docs/runbook.md#sidecarhpadeadhpa
      - {alertname: SidecarHPASidecarSaturated, eval_time: 29m}
      - alertname: SidecarHPASidecarSaturated
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, name: saturated, cause: AtLimit, container_name: proxy}
            exp_annotations:
              summary: A sidecar is throttled at its CPU limit.
              description: The cause is AtLimit, in container proxy. Run `kubectl describe saa saturated -n shop` for the fix.
              runbook_url: docs/runbook.md#sidecarhpasidecarsaturated
      - {alertname: SidecarHPARenameStuck, eval_time: 29m}
      - alertname: SidecarHPARenameStuck
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, name: stuck, cause: Bridging, container_name: api}
            exp_annotations:
              summary: A rollout that renames a container has stopped halfway.
              description: The cause is Bridging, in container api. Run `kubectl describe saa stuck -n shop` for the fix.
              runbook_url: docs/runbook.md#sidecarhparenamestuck
      - {alertname: SidecarHPAContested, eval_time: 4m}
      - alertname: SidecarHPAContested
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, name: contested, cause: Reverted}
            exp_annotations:
              summary: Another tool keeps reverting the metrics of an HPA.
              description: The cause is Reverted. Run `kubectl describe saa contested -n shop` for the fix.
              runbook_url: docs/runbook.md#sidecarhpacontested
      - {alertname: SidecarHPAStalled, eval_time: 29m}
      - alertname: SidecarHPAStalled
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, name: stalled, cause: HPANotFound}
            exp_annotations:
              summary: The operator cannot act until a spec is corrected.
              description: The cause is HPANotFound. Run `kubectl describe saa stalled -n shop` for the fix.
              runbook_url: docs/runbook.md#sidecarhpastalled
      - {alertname: SidecarHPARolledBack, eval_time: 4m}
      - alertname: SidecarHPARolledBack
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, name: rolled-back, cause: NoRelief, container_name: app}
            exp_annotations:
              summary: The operator took back a change that did not help.
              description: The cause is NoRelief, in container app. Run `kubectl describe saa rolled-back -n shop` for the fix.
              runbook_url: docs/runbook.md#sidecarhparolledback

  - name: a change of leader does not restart the timer, and a mended HPA ends the alert
    interval: 1m
    input_series:
      - series: sidecar_hpa_problem{namespace="shop", name="dead", problem="DeadHPA", cause="MissingRequest", container_name="fluent-bit", mode="Apply", pod="a"}
        values: 1x5 stale
      - series: sidecar_hpa_problem{namespace="shop", name="dead", problem="DeadHPA", cause="MissingRequest", container_name="fluent-bit", mode="Apply", pod="b"}
        values: _x6 1x5 stale
    alert_rule_test:
      - {alertname: SidecarHPADeadHPA, eval_time: 10m, exp_alerts: *dead}
      - {alertname: SidecarHPADeadHPA, eval_time: 13m}

  - name: the workload's namespace survives a Prometheus that does not honor labels
    interval: 1m
    input_series:
      - series: sidecar_hpa_problem{namespace="sidecar-hpa-system", exported_namespace="shop", name="dead", problem="DeadHPA", cause="MissingRequest", container_name="fluent-bit", mode="Repair"}
        values: 1x70
    alert_rule_test:
      - {alertname: SidecarHPADeadHPA, eval_time: 10m, exp_alerts: *dead}

  - name: an outage of the metrics API is one alert
    interval: 1m
    input_series:
      - series: sidecar_hpa_problem{namespace="shop", name="a", problem="DeadHPA", cause="MetricsUnavailable", mode="Apply"}
        values: 1x70
      - series: sidecar_hpa_problem{namespace="shop", name="b", problem="DeadHPA", cause="MetricsUnavailable", mode="Apply"}
        values: 1x70
      - series: sidecar_hpa_problem{namespace="search", name="a", problem="DeadHPA", cause="MetricsUnavailable", mode="Repair"}
        values: 1x70
      - series: sidecar_hpa_unenrolled_dead_hpas
        values: 40x70
    alert_rule_test:
      - {alertname: SidecarHPADeadHPA, eval_time: 65m}
      - {alertname: SidecarHPAUnrepairedHPAs, eval_time: 65m}
      - {alertname: SidecarHPAMetricsUnavailable, eval_time: 9m}
      - alertname: SidecarHPAMetricsUnavailable
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, cause: MetricsUnavailable}
            exp_annotations:
              summary: The metrics API gives no CPU use, so HPAs do not scale.
              description: "HPAs that have stopped: 3. Check metrics-server with `kubectl top pod -A`."
              runbook_url: docs/runbook.md#sidecarhpametricsunavailable

  - name: Recommend mode does not page, and its dead HPAs are counted with those that nobody enrolled
    interval: 1m
    input_series:
      - series: sidecar_hpa_problem{namespace="shop", name="dead", problem="DeadHPA", cause="MissingRequest", mode="Recommend"}
        values: 1x70
      - series: sidecar_hpa_problem{namespace="shop", name="saturated", problem="SidecarSaturated", cause="AtLimit", mode="Recommend"}
        values: 1x70
      - series: sidecar_hpa_problem{namespace="shop", name="stuck", problem="RenameStuck", cause="Bridging", mode="Recommend"}
        values: 1x70
      - series: sidecar_hpa_problem{namespace="shop", name="contested", problem="Contested", cause="Reverted", mode="Recommend"}
        values: 1x70
      - series: sidecar_hpa_problem{namespace="shop", name="stalled", problem="Stalled", cause="HPANotFound", mode="Recommend"}
        values: 1x70
      - series: sidecar_hpa_problem{namespace="shop", name="rolled-back", problem="RolledBack", cause="NoRelief", mode="Recommend"}
        values: 1x70
      - series: sidecar_hpa_problem{namespace="shop", name="unread", problem="DeadHPA", cause="MetricsUnavailable", mode="Recommend"}
        values: 1x70
      - series: sidecar_hpa_unenrolled_dead_hpas{pod="leader"}
        values: 5x70
      - series: sidecar_hpa_unenrolled_dead_hpas{pod="standby"}
        values: 0x70
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS{alertname!="SidecarHPANoLeader"})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="SidecarHPAUnrepairedHPAs", severity="info"}', value: 1}
    alert_rule_test:
      - alertname: SidecarHPAUnrepairedHPAs
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: Some HPAs are dead, and the operator is not allowed to repair them.
              description: "Dead HPAs that are in Recommend mode or not enrolled: 7. `sidecar-hpa audit -A` lists them."
              runbook_url: docs/runbook.md#sidecarhpaunrepairedhpas

  - name: no leader, first with every instance on standby and then with none running
    interval: 1m
    input_series:
      - series: sidecar_hpa_leader{job="sidecar-hpa", lease="ops/sidecar-hpa", pod="a"}
        values: 1x9 0x9 stale
      - series: sidecar_hpa_leader{job="sidecar-hpa", lease="ops/sidecar-hpa", pod="b"}
        values: 0x19 stale
    alert_rule_test:
      - {alertname: SidecarHPANoLeader, eval_time: 14m}
      - alertname: SidecarHPANoLeader
        eval_time: 15m
        exp_alerts: &no-leader
          - exp_labels: {severity: critical, job: sidecar-hpa, lease: ops/sidecar-hpa}
            exp_annotations: &no-leader-annotations
              summary: No instance of the operator leads.
              description: HPAs keep their metrics, but a renamed container would now stop its HPA. Read the operator's log.
              runbook_url: docs/runbook.md#sidecarhpanoleader
      - {alertname: SidecarHPANoLeader, eval_time: 25m, exp_alerts: *no-leader}

  - name: a release that is wholly down alerts while another runs
    interval: 1m
    input_series:
      - series: sidecar_hpa_leader{job="sidecar-hpa", lease="ops/sidecar-hpa"}
        values: 1x9 stale
      - series: sidecar_hpa_leader{job="sidecar-hpa", lease="search/sidecar-hpa"}
        values: 1x70
    alert_rule_test:
      - {alertname: SidecarHPANoLeader, eval_time: 14m}
      - {alertname: SidecarHPANoLeader, eval_time: 65m, exp_alerts: *no-leader}

  - name: an operator that was never scraped alerts
    interval: 1m
    alert_rule_test:
      - alertname: SidecarHPANoLeader
        eval_time: 5m
        exp_alerts:
          - {exp_labels: {severity: critical}, exp_annotations: *no-leader-annotations}
