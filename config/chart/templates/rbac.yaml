{{- $name := include "sidecar-hpa.fullname" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "sidecar-hpa.metadata" . | nindent 2 }}

{{- define "sidecar-hpa.rules" -}}
# The operator keeps one object for each HPA that is enrolled by label.
- apiGroups: [sidecar-hpa.dev]
  resources: [sidecarawareautoscalings]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [sidecar-hpa.dev]
  resources: [sidecarawareautoscalings/status]
  verbs: [patch]
# No HPA is ever deleted. Owning a restored HPA again takes that right where the admission plugin
# OwnerReferencesPermissionEnforcement is on.
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [get, list, watch{{ if not .Values.readOnly }}, create, patch, delete{{ end }}]
{{- if .Values.keda.enabled }}
- apiGroups: [keda.sh]
  resources: [scaledobjects]
  verbs: [get, list, watch{{ if not .Values.readOnly }}, patch{{ end }}]
{{- end }}
# For the enrolment label. A Role can grant only a get of its own namespace.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get{{ if not .Values.namespaces }}, list, watch{{ end }}]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [deployments, replicasets, statefulsets]
  verbs: [list, watch]
- apiGroups: [argoproj.io]
  resources: [rollouts]
  verbs: [list, watch]
- apiGroups: [apps.openshift.io]
  resources: [deploymentconfigs]
  verbs: [list, watch]
- apiGroups: [metrics.k8s.io]
  resources: [pods]
  verbs: [list]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
{{- end }}

{{- define "sidecar-hpa.lease-rules" -}}
# A create request has no name that a rule could match.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "sidecar-hpa.fullname" . }}]
  verbs: [get, patch]
{{- end }}

{{- /* Each grant is a role and its binding. One without a namespace is cluster-wide. */}}
{{- $grants := list (dict "name" (print $name "-lease") "namespace" .Release.Namespace "rules" "sidecar-hpa.lease-rules") }}
{{- range .Values.namespaces | default (list "") }}
{{- $grants = append $grants (dict "name" $name "namespace" . "rules" "sidecar-hpa.rules") }}
{{- end }}

{{- range $grants }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $metadata := dict "name" .name "labels" (include "sidecar-hpa.labels" $ | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- include .rules $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
