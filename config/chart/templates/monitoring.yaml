{{- define "sidecar-hpa.monitoring-metadata" -}}
{{- $metadata := include "sidecar-hpa.metadata" . | fromYaml }}
{{- $_ := merge $metadata.labels .Values.monitoring.labels }}
{{- toYaml $metadata }}
{{- end -}}

apiVersion: v1
kind: Service
metadata:
  {{- include "sidecar-hpa.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "sidecar-hpa.labels" . | nindent 4 }}
  ports:
    - name: http
      port: 8080
      targetPort: http
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "sidecar-hpa.monitoring-metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "sidecar-hpa.labels" . | nindent 6 }}
  endpoints:
    - port: http
      # Keeps the workload's namespace on sidecar_hpa_problem.
      honorLabels: true
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
{{- $alerts := .Values.monitoring.alerts }}
{{- $ownSeries := printf "{lease=\"%s/%s\", " .Release.Namespace (include "sidecar-hpa.fullname" .) }}
{{- $spec := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- range (first $spec.groups).rules }}
{{- $_ := set . "expr" (.expr | replace "{" $ownSeries | replace ", }" "}") }}
{{- $_ = mergeOverwrite .labels $alerts.labels }}
{{- $_ = set .labels "severity" (get $alerts.severities .alert | default .labels.severity) }}
{{- $_ = set .annotations "runbook_url" (.annotations.runbook_url | replace "docs/runbook.md" $alerts.runbookUrl) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "sidecar-hpa.monitoring-metadata" . | nindent 2 }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
{{- $metadata := include "sidecar-hpa.monitoring-metadata" . | fromYaml }}
{{- $_ := merge $metadata.labels (dict "grafana_dashboard" "1") }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- toYaml $metadata | nindent 2 }}
data:
  sidecar-hpa.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
