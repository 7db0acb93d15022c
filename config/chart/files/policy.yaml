# The spec of a MutatingAdmissionPolicy: an update that only puts an HPA's declared metrics back keeps
# the operator's. It reads the annotation that src/plan/admission.rs writes. docs/gitops.md has more.
failurePolicy: Ignore
reinvocationPolicy: Never
matchConstraints:
  # Not autoscaling/v1: the API server cannot convert a change of the metrics to it or from it.
  matchPolicy: Exact
  resourceRules:
    - {apiGroups: [autoscaling], apiVersions: [v2], resources: [horizontalpodautoscalers], operations: [UPDATE]}
matchConditions:
  - name: changed-by-the-operator
    expression: oldObject.metadata.?annotations['sidecar-hpa.dev/rewrite'].hasValue()
  - name: changes-the-metrics-but-not-the-workload
    expression: >-
      object.spec.metrics != oldObject.spec.metrics && object.spec.scaleTargetRef == oldObject.spec.scaleTargetRef
  - name: not-the-operator-or-release
    expression: request.options.?fieldManager.orValue('') != 'sidecar-hpa'
  - name: not-paused
    expression: >-
      [object, oldObject].all(hpa, hpa.metadata.?annotations['sidecar-hpa.dev/paused'].orValue('') != 'true')
variables:
  - name: stored
    expression: oldObject.metadata.annotations
  - name: sides
    expression: variables.stored['sidecar-hpa.dev/rewrite'].split(' -> ')
  - name: declared
    expression: variables.sides[0].split(',')
  - name: written
    expression: variables.sides[1].split(',')

  # The CPU and memory metrics of the update and of the stored HPA, spelt as in the annotation.
  - name: spelt
    expression: >-
      [object, oldObject].map(hpa, hpa.spec.metrics
        .filter(metric, has(metric.resource) || has(metric.containerResource))
        .map(metric, has(metric.resource) ? metric.resource : metric.containerResource)
        .filter(source, source.name in ['cpu', 'memory'])
        .map(source, (has(source.container) ? source.container + '/' : '') + source.name + '='
          + (has(source.target.averageValue) ? source.target.averageValue : string(source.target.averageUtilization) + '%')))
  - name: others
    expression: >-
      [object, oldObject].map(hpa, hpa.spec.metrics.filter(metric,
        !(metric.?resource.name.or(metric.?containerResource.name).orValue('') in ['cpu', 'memory'])))
  - name: putsDeclaredBack
    expression: >-
      sets.equivalent(variables.spelt[0], variables.declared) && sets.equivalent(variables.spelt[1], variables.written)
      && variables.others[0] == variables.others[1]

  # Metrics that fail are not kept, or an HPA that died while the operator was down would stay dead.
  - name: readings
    expression: "oldObject.status.currentMetrics == null ? [] : oldObject.status.currentMetrics"
  - name: aContainerHasNoReading
    expression: >-
      oldObject.spec.metrics.exists(metric, has(metric.containerResource) && !variables.readings.exists(reading,
        has(reading.containerResource) && reading.containerResource.name == metric.containerResource.name
        && reading.containerResource.container == metric.containerResource.container))
  - name: podCpuHasAReading
    expression: >-
      [oldObject.spec.metrics, variables.readings].all(list, list.exists(item, item.?resource.name.orValue('') == 'cpu'))
  # For one pass of the HPA controller after each write, the status is still about the metrics before.
  - name: statusIsOfEarlierMetrics
    expression: >-
      size(variables.readings) != size(oldObject.spec.metrics) || variables.readings.all(reading, reading.type != '')
      || !oldObject.spec.metrics.exists(metric, has(metric.resource))
        && oldObject.?status.conditions.orValue([]).exists(c, c.?reason.orValue('') == 'FailedGetResourceMetric')
  - name: writtenFail
    expression: variables.aContainerHasNoReading && !variables.podCpuHasAReading && !variables.statusIsOfEarlierMetrics
mutations:
  # `kubectl replace` drops our annotations, and so does an apply by a manager in whose name we wrote them.
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        !variables.putsDeclaredBack || variables.writtenFail ? [] :
        [JSONPatch{op: 'replace', path: '/spec/metrics', value: oldObject.spec.metrics}]
        + (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}])
        + ['sidecar-hpa.dev/state', 'sidecar-hpa.dev/rewrite'].filter(key, key in variables.stored).map(key,
          JSONPatch{op: 'add', path: '/metadata/annotations/' + jsonpatch.escapeKey(key), value: variables.stored[key]})
