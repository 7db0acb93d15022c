apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sidecarawareautoscalings.sidecar-hpa.dev
spec:
  group: sidecar-hpa.dev
  names:
    kind: SidecarAwareAutoscaling
    plural: sidecarawareautoscalings
    shortNames:
    - saa
    singular: sidecarawareautoscaling
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.targetRef.name
      name: Target
      type: string
    - jsonPath: .status.appContainer
      name: App
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .status.scalingOn
      name: Scaling On
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.verdict
      name: Pod-wide Verdict
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          SidecarAwareAutoscaling measures how a workload's app and sidecars use CPU,
          moves its HorizontalPodAutoscaler to the app container where that helps, and keeps
          it scaling through container renames.
        properties:
          spec:
            description: The workload to look after, and how. Only targetRef.name is required.
            properties:
              analysis:
                default:
                  minDuration: 1h
                  window: 7d
                description: How much evidence a verdict rests on.
                properties:
                  minDuration:
                    default: 1h
                    description: How long to measure before a verdict that needs a pattern, such as 1h or 90m.
                    maxLength: 20
                    minLength: 2
                    pattern: ^([0-9]{1,10}w)?([0-9]{1,10}d)?([0-9]{1,10}h)?([0-9]{1,10}m)?([0-9]{1,10}s)?$
                    type: string
                  window:
                    default: 7d
                    description: How far back measurements count, such as 7d or 36h.
                    maxLength: 20
                    minLength: 2
                    pattern: ^([0-9]{1,10}w)?([0-9]{1,10}d)?([0-9]{1,10}h)?([0-9]{1,10}m)?([0-9]{1,10}s)?$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: window must be longer than zero
                  rule: >-
                    int('0' + self.window.find('[0-9]+w').replace('w', '')) * 604800 + int('0' +
                    self.window.find('[0-9]+d').replace('d', '')) * 86400 + int('0' +
                    self.window.find('[0-9]+h').replace('h', '')) * 3600 + int('0' +
                    self.window.find('[0-9]+m').replace('m', '')) * 60 + int('0' + self.window.find('[0-9]+s').replace('s', '')) * 1 >
                    0
                - message: minDuration must not be longer than window
                  rule: >-
                    int('0' + self.minDuration.find('[0-9]+w').replace('w', '')) * 604800 + int('0'
                    + self.minDuration.find('[0-9]+d').replace('d', '')) * 86400 + int('0' +
                    self.minDuration.find('[0-9]+h').replace('h', '')) * 3600 + int('0' +
                    self.minDuration.find('[0-9]+m').replace('m', '')) * 60 + int('0' +
                    self.minDuration.find('[0-9]+s').replace('s', '')) * 1 <= int('0' + self.window.find('[0-9]+w').replace('w',
                    '')) * 604800 + int('0' + self.window.find('[0-9]+d').replace('d', '')) * 86400 +
                    int('0' + self.window.find('[0-9]+h').replace('h', '')) * 3600 + int('0' +
                    self.window.find('[0-9]+m').replace('m', '')) * 60 + int('0' +
                    self.window.find('[0-9]+s').replace('s', '')) * 1
              appContainer:
                description: >-
                  The container to scale on. By default it is found from the HPA and the pods. In
                  a rename this field may change before or after the pod template.
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              appContainers:
                description: >-
                  The containers to scale on, for a pod with several, such as a web server and a
                  worker. Each gets the target on its own request. By default they are found by
                  measurement.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 16
                type: array
                x-kubernetes-list-type: set
              hpaTemplate:
                description: >-
                  Generates an HPA, named like this object and owned by it. Leave it out to adopt
                  the workload's existing HPA. It cannot be added or removed later.
                nullable: true
                properties:
                  behavior:
                    description: Scaling policies, as in an autoscaling/v2 HPA.
                    nullable: true
                    properties:
                      scaleDown:
                        description: >-
                          scaleDown is scaling policy for scaling Down. If not set, the default value is
                          to allow to scale down to minReplicas pods, with a 300 second stabilization
                          window (i.e., the highest recommendation for the last 300sec is used).
                        properties:
                          policies:
                            description: "policies is a list of potential scaling polices which can be used during scaling. If not set, use the default values: - For scale up: allow doubling the number of pods, or an absolute change of 4 pods in a 15s window. - For scale down: allow all pods to be removed in a 15s window."
                            items:
                              description: >-
                                HPAScalingPolicy is a single policy which must hold true for a specified past
                                interval.
                              properties:
                                periodSeconds:
                                  description: >-
                                    periodSeconds specifies the window of time for which the policy should hold
                                    true. PeriodSeconds must be greater than zero and less than or equal to 1800 (30
                                    min).
                                  format: int32
                                  type: integer
                                type:
                                  description: type is used to specify the scaling policy.
                                  type: string
                                value:
                                  description: >-
                                    value contains the amount of change which is permitted by the policy. It must
                                    be greater than zero
                                  format: int32
                                  type: integer
                              required:
                              - periodSeconds
                              - type
                              - value
                              type: object
                            type: array
                          selectPolicy:
                            description: >-
                              selectPolicy is used to specify which policy should be used. If not set, the
                              default value Max is used.
                            type: string
                          stabilizationWindowSeconds:
                            description: "stabilizationWindowSeconds is the number of seconds for which past recommendations should be considered while scaling up or scaling down. StabilizationWindowSeconds must be greater than or equal to zero and less than or equal to 3600 (one hour). If not set, use the default values: - For scale up: 0 (i.e. no stabilization is done). - For scale down: 300 (i.e. the stabilization window is 300 seconds long)."
                            format: int32
                            type: integer
                          tolerance:
                            description: |-
                              tolerance is the tolerance on the ratio between the current and desired metric value under which no updates are made to the desired number of replicas (e.g. 0.01 for 1%). Must be greater than or equal to zero. If not set, the default cluster-wide tolerance is applied (by default 10%).

                              For example, if autoscaling is configured with a memory consumption target of 100Mi, and scale-down and scale-up tolerances of 5% and 1% respectively, scaling will be triggered when the actual consumption falls below 95Mi or exceeds 101Mi.
                            nullable: true
                            x-kubernetes-int-or-string: true
                        type: object
                      scaleUp:
                        description: |-
                          scaleUp is scaling policy for scaling Up. If not set, the default value is the higher of:
                            * increase no more than 4 pods per 60 seconds
                            * double the number of pods per 60 seconds
                          No stabilization is used.
                        properties:
                          policies:
                            description: "policies is a list of potential scaling polices which can be used during scaling. If not set, use the default values: - For scale up: allow doubling the number of pods, or an absolute change of 4 pods in a 15s window. - For scale down: allow all pods to be removed in a 15s window."
                            items:
                              description: >-
                                HPAScalingPolicy is a single policy which must hold true for a specified past
                                interval.
                              properties:
                                periodSeconds:
                                  description: >-
                                    periodSeconds specifies the window of time for which the policy should hold
                                    true. PeriodSeconds must be greater than zero and less than or equal to 1800 (30
                                    min).
                                  format: int32
                                  type: integer
                                type:
                                  description: type is used to specify the scaling policy.
                                  type: string
                                value:
                                  description: >-
                                    value contains the amount of change which is permitted by the policy. It must
                                    be greater than zero
                                  format: int32
                                  type: integer
                              required:
                              - periodSeconds
                              - type
                              - value
                              type: object
                            type: array
                          selectPolicy:
                            description: >-
                              selectPolicy is used to specify which policy should be used. If not set, the
                              default value Max is used.
                            type: string
                          stabilizationWindowSeconds:
                            description: "stabilizationWindowSeconds is the number of seconds for which past recommendations should be considered while scaling up or scaling down. StabilizationWindowSeconds must be greater than or equal to zero and less than or equal to 3600 (one hour). If not set, use the default values: - For scale up: 0 (i.e. no stabilization is done). - For scale down: 300 (i.e. the stabilization window is 300 seconds long)."
                            format: int32
                            type: integer
                          tolerance:
                            description: |-
                              tolerance is the tolerance on the ratio between the current and desired metric value under which no updates are made to the desired number of replicas (e.g. 0.01 for 1%). Must be greater than or equal to zero. If not set, the default cluster-wide tolerance is applied (by default 10%).

                              For example, if autoscaling is configured with a memory consumption target of 100Mi, and scale-down and scale-up tolerances of 5% and 1% respectively, scaling will be triggered when the actual consumption falls below 95Mi or exceeds 101Mi.
                            nullable: true
                            x-kubernetes-int-or-string: true
                        type: object
                    type: object
                  maxReplicas:
                    description: The most replicas that the HPA scales to.
                    format: int32
                    maximum: 2147483647.0
                    minimum: 1.0
                    type: integer
                  metrics:
                    description: Further metrics, as in an autoscaling/v2 HPA. They follow the app's CPU metric.
                    items:
                      description: >-
                        MetricSpec specifies how to scale based on a single metric (only `type` and one
                        other matching field should be set at once).
                      properties:
                        containerResource:
                          description: >-
                            containerResource refers to a resource metric (such as those specified in
                            requests and limits) known to Kubernetes describing a single container in each pod of
                            the current scale target (e.g. CPU or memory). Such metrics are built in to
                            Kubernetes, and have special scaling options on top of those available to normal
                            per-pod metrics using the "pods" source.
                          properties:
                            container:
                              description: container is the name of the container in the pods of the scaling target
                              type: string
                            name:
                              description: name is the name of the resource in question.
                              type: string
                            target:
                              description: target specifies the target value for the given metric
                              properties:
                                averageUtilization:
                                  description: >-
                                    averageUtilization is the target value of the average of the resource metric
                                    across all relevant pods, represented as a percentage of the requested value of the
                                    resource for the pods. Currently only valid for Resource metric source type
                                  format: int32
                                  type: integer
                                averageValue:
                                  description: >-
                                    averageValue is the target value of the average of the metric across all
                                    relevant pods (as a quantity)
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                                type:
                                  description: type represents whether the metric type is Utilization, Value, or AverageValue
                                  type: string
                                value:
                                  description: value is the target value of the metric (as a quantity).
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                              required:
                              - type
                              type: object
                          required:
                          - container
                          - name
                          - target
                          type: object
                        external:
                          description: >-
                            external refers to a global metric that is not associated with any Kubernetes
                            object. It allows autoscaling based on information coming from components running
                            outside of cluster (for example length of queue in cloud messaging service, or
                            QPS from loadbalancer running outside of cluster).
                          properties:
                            metric:
                              description: metric identifies the target metric by name and selector
                              properties:
                                name:
                                  description: name is the name of the given metric
                                  type: string
                                selector:
                                  description: >-
                                    selector is the string-encoded form of a standard kubernetes label selector for
                                    the given metric When set, it is passed as an additional parameter to the
                                    metrics server for more specific metrics scoping. When unset, just the metricName will
                                    be used to gather metrics.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                              required:
                              - name
                              type: object
                            target:
                              description: target specifies the target value for the given metric
                              properties:
                                averageUtilization:
                                  description: >-
                                    averageUtilization is the target value of the average of the resource metric
                                    across all relevant pods, represented as a percentage of the requested value of the
                                    resource for the pods. Currently only valid for Resource metric source type
                                  format: int32
                                  type: integer
                                averageValue:
                                  description: >-
                                    averageValue is the target value of the average of the metric across all
                                    relevant pods (as a quantity)
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                                type:
                                  description: type represents whether the metric type is Utilization, Value, or AverageValue
                                  type: string
                                value:
                                  description: value is the target value of the metric (as a quantity).
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                              required:
                              - type
                              type: object
                          required:
                          - metric
                          - target
                          type: object
                        object:
                          description: >-
                            object refers to a metric describing a single kubernetes object (for example,
                            hits-per-second on an Ingress object).
                          properties:
                            describedObject:
                              description: >-
                                describedObject specifies the descriptions of a object,such as kind,name
                                apiVersion
                              properties:
                                apiVersion:
                                  description: apiVersion is the API version of the referent
                                  type: string
                                kind:
                                  description: "kind is the kind of the referent; More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds"
                                  type: string
                                name:
                                  description: "name is the name of the referent; More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                  type: string
                              required:
                              - kind
                              - name
                              type: object
                            metric:
                              description: metric identifies the target metric by name and selector
                              properties:
                                name:
                                  description: name is the name of the given metric
                                  type: string
                                selector:
                                  description: >-
                                    selector is the string-encoded form of a standard kubernetes label selector for
                                    the given metric When set, it is passed as an additional parameter to the
                                    metrics server for more specific metrics scoping. When unset, just the metricName will
                                    be used to gather metrics.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                              required:
                              - name
                              type: object
                            target:
                              description: target specifies the target value for the given metric
                              properties:
                                averageUtilization:
                                  description: >-
                                    averageUtilization is the target value of the average of the resource metric
                                    across all relevant pods, represented as a percentage of the requested value of the
                                    resource for the pods. Currently only valid for Resource metric source type
                                  format: int32
                                  type: integer
                                averageValue:
                                  description: >-
                                    averageValue is the target value of the average of the metric across all
                                    relevant pods (as a quantity)
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                                type:
                                  description: type represents whether the metric type is Utilization, Value, or AverageValue
                                  type: string
                                value:
                                  description: value is the target value of the metric (as a quantity).
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                              required:
                              - type
                              type: object
                          required:
                          - describedObject
                          - metric
                          - target
                          type: object
                        pods:
                          description: >-
                            pods refers to a metric describing each pod in the current scale target (for
                            example, transactions-processed-per-second).  The values will be averaged together
                            before being compared to the target value.
                          properties:
                            metric:
                              description: metric identifies the target metric by name and selector
                              properties:
                                name:
                                  description: name is the name of the given metric
                                  type: string
                                selector:
                                  description: >-
                                    selector is the string-encoded form of a standard kubernetes label selector for
                                    the given metric When set, it is passed as an additional parameter to the
                                    metrics server for more specific metrics scoping. When unset, just the metricName will
                                    be used to gather metrics.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                              required:
                              - name
                              type: object
                            target:
                              description: target specifies the target value for the given metric
                              properties:
                                averageUtilization:
                                  description: >-
                                    averageUtilization is the target value of the average of the resource metric
                                    across all relevant pods, represented as a percentage of the requested value of the
                                    resource for the pods. Currently only valid for Resource metric source type
                                  format: int32
                                  type: integer
                                averageValue:
                                  description: >-
                                    averageValue is the target value of the average of the metric across all
                                    relevant pods (as a quantity)
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                                type:
                                  description: type represents whether the metric type is Utilization, Value, or AverageValue
                                  type: string
                                value:
                                  description: value is the target value of the metric (as a quantity).
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                              required:
                              - type
                              type: object
                          required:
                          - metric
                          - target
                          type: object
                        resource:
                          description: >-
                            resource refers to a resource metric (such as those specified in requests and
                            limits) known to Kubernetes describing each pod in the current scale target (e.g.
                            CPU or memory). Such metrics are built in to Kubernetes, and have special scaling
                            options on top of those available to normal per-pod metrics using the "pods"
                            source.
                          properties:
                            name:
                              description: name is the name of the resource in question.
                              type: string
                            target:
                              description: target specifies the target value for the given metric
                              properties:
                                averageUtilization:
                                  description: >-
                                    averageUtilization is the target value of the average of the resource metric
                                    across all relevant pods, represented as a percentage of the requested value of the
                                    resource for the pods. Currently only valid for Resource metric source type
                                  format: int32
                                  type: integer
                                averageValue:
                                  description: >-
                                    averageValue is the target value of the average of the metric across all
                                    relevant pods (as a quantity)
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                                type:
                                  description: type represents whether the metric type is Utilization, Value, or AverageValue
                                  type: string
                                value:
                                  description: value is the target value of the metric (as a quantity).
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                              required:
                              - type
                              type: object
                          required:
                          - name
                          - target
                          type: object
                        type:
                          description: >-
                            type is the type of metric source.  It should be one of "ContainerResource",
                            "External", "Object", "Pods" or "Resource", each mapping to a matching field in the
                            object.
                          type: string
                      required:
                      - type
                      type: object
                    maxItems: 32
                    type: array
                  minReplicas:
                    default: 1
                    description: The fewest replicas that the HPA scales to.
                    format: int32
                    maximum: 2147483647.0
                    minimum: 1.0
                    type: integer
                required:
                - maxReplicas
                type: object
                x-kubernetes-validations:
                - message: minReplicas must not be above maxReplicas
                  rule: self.minReplicas <= self.maxReplicas
              mode:
                default: Apply
                description: >-
                  Apply changes the HPA where that helps. Repair mends a dead HPA and follows
                  renames, and only recommends the rest. Recommend measures and reports, and leaves
                  the HPA as it is.
                enum:
                - Apply
                - Repair
                - Recommend
                type: string
              sidecars:
                description: Settings for single sidecars. A sidecar that is not listed has the defaults.
                items:
                  properties:
                    guard:
                      default: Measured
                      description: >-
                        A guard is an HPA metric that adds replicas before the sidecar runs out of CPU.
                        Measured guards a sidecar that more replicas relieve. Always and Never overrule
                        the measurement.
                      enum:
                      - Measured
                      - Always
                      - Never
                      type: string
                    name:
                      description: The sidecar's container name.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              strategy:
                default: Measured
                description: >-
                  Measured migrates when the evidence calls for it. ContainerResource migrates
                  now. Resource never migrates, and undoes a migration.
                enum:
                - Measured
                - ContainerResource
                - Resource
                type: string
              targetCPUUtilization:
                description: >-
                  The app's target, in percent of its CPU request, while the HPA scales on that
                  container. Defaults to the HPA's own number, or to 75 for a generated HPA.
                format: int32
                maximum: 10000.0
                minimum: 1.0
                nullable: true
                type: integer
              targetRef:
                description: "The workload that the HPA scales: a Deployment, StatefulSet, ReplicaSet, Argo Rollout or OpenShift DeploymentConfig in this namespace. It cannot be changed."
                properties:
                  apiVersion:
                    default: apps/v1
                    description: "The workload's API version: apps/v1, argoproj.io/v1alpha1 for a Rollout, or apps.openshift.io/v1 for a DeploymentConfig."
                    maxLength: 317
                    minLength: 1
                    type: string
                  kind:
                    default: Deployment
                    description: The workload's kind.
                    maxLength: 63
                    minLength: 1
                    type: string
                  name:
                    description: The workload's name.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: "targetRef cannot be changed: create another object for the other workload"
                  rule: self == oldSelf
            required:
            - targetRef
            type: object
            x-kubernetes-validations:
            - message: "hpaTemplate cannot be added or removed: delete this object and create it again"
              rule: has(self.hpaTemplate) == has(oldSelf.hpaTemplate)
          status:
            default:
              observedGeneration: -1
            description: What was measured and what was done about it.
            nullable: true
            properties:
              appContainer:
                description: The container that is taken to be the app.
                nullable: true
                type: string
              changes:
                description: >-
                  The last few changes to the HPA's metrics, oldest first, with what they did to
                  the replicas.
                items:
                  properties:
                    metrics:
                      description: The metrics after the change, in short.
                      type: string
                    reason:
                      description: Why, as in the Event that reports it.
                      type: string
                    replicasAfter:
                      description: The replicas ten minutes later, or at the next change if that came sooner.
                      format: int32
                      nullable: true
                      type: integer
                    replicasBefore:
                      description: The replicas at the time of the change.
                      format: int32
                      type: integer
                    time:
                      description: When the HPA was written.
                      format: date-time
                      type: string
                  required:
                  - metrics
                  - reason
                  - replicasBefore
                  - time
                  type: object
                type: array
              conditions:
                description: >-
                  Ready is always present. Reconciling, Stalled, RolledBack, SidecarSaturated,
                  ForeignPods, Contested and Paused are present while they hold, and Backfilled when
                  Prometheus is set up.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The numbers and the next step.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that the condition describes.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: The cause, in one word.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              history:
                description: >-
                  The measurements behind the verdict, in compact form. Not for users to read or
                  edit.
                nullable: true
                type: string
              hpaName:
                description: The HPA that scales the target.
                nullable: true
                type: string
              lastChange:
                description: The latest change to the HPA's metrics.
                nullable: true
                properties:
                  after:
                    description: The metrics after the change.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  before:
                    description: The metrics before the change.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  reason:
                    description: Why, as in the Event that reports it.
                    type: string
                  time:
                    description: When the HPA was written.
                    format: date-time
                    type: string
                required:
                - after
                - before
                - reason
                - time
                type: object
              observedGeneration:
                description: >-
                  The generation of the spec that this status describes, or -1 until the operator
                  has seen it.
                format: int64
                nullable: true
                type: integer
              projectedReplicas:
                description: The replica count that recommendedMetrics would give at the present load.
                format: int32
                nullable: true
                type: integer
              recommendedMetrics:
                description: >-
                  The HPA's spec.metrics as they should be at rest, ready to paste into its
                  manifest.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              scalingOn:
                description: The kind of CPU metric that the HPA has now.
                enum:
                - Resource
                - ContainerResource
                - null
                nullable: true
                type: string
              sidecars:
                description: How each sidecar's CPU relates to the app's.
                items:
                  properties:
                    correlation:
                      description: >-
                        Pearson's r between the app's and the sidecar's CPU per pod, from -1 to 1.
                        Absent until both have varied.
                      nullable: true
                      type: string
                    name:
                      description: The sidecar's container name.
                      type: string
                    pattern:
                      description: "FollowsLoad: it works when the app does. Independent: it keeps its own schedule. Idle: too small to matter. Saturated: flat at its limit. Unknown: too little evidence."
                      enum:
                      - FollowsLoad
                      - Independent
                      - Idle
                      - Saturated
                      - Unknown
                      type: string
                    recommendedLimit:
                      description: The CPU limit that goes with it. Absent if the present one should stay.
                      nullable: true
                      type: string
                    recommendedRequest:
                      description: >-
                        The CPU request that it should have once the HPA has recommendedMetrics. Absent
                        if the present one is about right, or until there are 20 times minDuration of
                        samples.
                      nullable: true
                      type: string
                  required:
                  - name
                  - pattern
                  type: object
                type: array
              state:
                description: >-
                  The operator's memory, mirroring its annotation on the HPA. Not for users to
                  read or edit.
                nullable: true
                type: string
              verdict:
                description: "What the sidecars do to a pod-wide CPU metric. Observing: too little evidence. Proportional: no harm. Inflated: they add replicas that the app does not need. Diluted: they hide the app's load. MissingRequest: one has no CPU request, which kills the metric."
                enum:
                - Observing
                - Proportional
                - Inflated
                - Diluted
                - MissingRequest
                - null
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: SidecarAwareAutoscaling
        type: object
    served: true
    storage: true
    subresources:
      status: {}
