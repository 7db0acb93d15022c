{{- define "sidecar-hpa.fullname" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-" .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "sidecar-hpa.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The metadata of most objects. */}}
{{- define "sidecar-hpa.metadata" -}}
name: {{ include "sidecar-hpa.fullname" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "sidecar-hpa.labels" . | nindent 2 }}
{{- end }}

{{/* The container's arguments. Kubernetes expands $(NAME) in them and reads $$ as $. */}}
{{- define "sidecar-hpa.args" -}}
{{- $args := list "run" "--leader-elect"
  (print "--lease-name=" (include "sidecar-hpa.fullname" .))
  (print "--listen=" (ternary "[::]" "0.0.0.0" .Values.ipv6) ":8080")
  (print "--log-format=" .Values.logFormat)
  (print "--sample-interval=" .Values.sampleInterval)
  (print "--migrations-per-minute=" (int .Values.migrationsPerMinute)) }}
{{- range .Values.namespaces }}{{ $args = append $args (print "--namespace=" .) }}{{ end }}
{{- with .Values.selector }}{{ $args = append $args (print "--selector=" .) }}{{ end }}
{{- if ne .Values.defaultMode "Ignore" }}{{ $args = append $args (print "--default-mode=" .Values.defaultMode) }}{{ end }}
{{- if .Values.keda.enabled }}{{ $args = append $args "--keda" }}{{ end }}
{{- if .Values.readOnly }}{{ $args = append $args "--dry-run" }}{{ end }}
{{- with .Values.prometheus }}
  {{- if .url }}
    {{- $args = append $args (print "--prometheus-url=" .url) }}
  {{- else if or .selector .headers .tokenSecret.name .caConfigMap.name }}
    {{- fail "the other prometheus values need prometheus.url" }}
  {{- end }}
  {{- with .selector }}{{ $args = append $args (print "--prometheus-selector=" .) }}{{ end }}
  {{- range $name, $value := .headers }}{{ $args = append $args (print "--prometheus-header=" $name ": " $value) }}{{ end }}
  {{- if .tokenSecret.name }}{{ $args = append $args "--prometheus-token-file=/prometheus/token" }}{{ end }}
  {{- if .caConfigMap.name }}{{ $args = append $args "--prometheus-ca-file=/prometheus/ca.crt" }}{{ end }}
{{- end }}
{{- concat $args .Values.extraArgs | toYaml | replace "$" "$$" }}
{{- end }}
