{{- $prometheus := .Values.prometheus -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sidecar-hpa.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "sidecar-hpa.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "sidecar-hpa.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "sidecar-hpa.fullname" . }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: sidecar-hpa
          {{- with .Values.image }}
          {{- $version := ternary (print ":" (.tag | default $.Chart.AppVersion)) (print "@" .digest) (empty .digest) }}
          image: {{ print .repository $version | quote }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            {{- include "sidecar-hpa.args" . | nindent 12 }}
          {{- if ne .Values.logLevel "info" }}
          env:
            # The Kubernetes client stays silent at every level, because it may quote whole responses.
            - name: RUST_LOG
              value: error,kube_client=off,sidecar_hpa={{ .Values.logLevel }}
          {{- end }}
          ports:
            - name: http
              containerPort: 8080
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      {{- if or $prometheus.tokenSecret.name $prometheus.caConfigMap.name }}
          volumeMounts:
            - name: prometheus
              mountPath: /prometheus
              readOnly: true
      volumes:
        - name: prometheus
          projected:
            sources:
              {{- with $prometheus.tokenSecret.name }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: {{ quote $prometheus.tokenSecret.key }}, path: token}]
              {{- end }}
              {{- with $prometheus.caConfigMap.name }}
              - configMap:
                  name: {{ quote . }}
                  items: [{key: {{ quote $prometheus.caConfigMap.key }}, path: ca.crt}]
              {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "sidecar-hpa.labels" . | nindent 14 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "sidecar-hpa.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "sidecar-hpa.labels" . | nindent 6 }}
