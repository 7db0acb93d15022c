{{- $version := "" }}
{{- range list "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (print "admissionregistration.k8s.io/" . "/MutatingAdmissionPolicy") }}
{{- $version = . }}
{{- end }}
{{- end }}
{{- /* A namespaced release without the CRD must need no cluster-wide rights. One policy serves every release. */}}
{{- $clusterWide := or .Values.crd.install (not .Values.namespaces) }}
{{- if and $version $clusterWide .Values.admissionPolicy.enabled (not .Values.readOnly) }}
{{- $metadata := omit (include "sidecar-hpa.metadata" . | fromYaml) "namespace" }}
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  {{- .Files.Get "files/policy.yaml" | trim | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  policyName: {{ $metadata.name }}
{{- end }}
