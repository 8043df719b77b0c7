# Every other place that names one of the two namespaces.
apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: namespace-references
replacements:
  - source: {kind: Deployment, name: evalbus-scorer, fieldPath: metadata.namespace}
    targets:
      - select: {kind: Namespace, labelSelector: pod-security.kubernetes.io/enforce=restricted}
        fieldPaths: [metadata.name]
      - select: {kind: NetworkPolicy, name: evalbus-sandbox}
        fieldPaths: ["spec.ingress.0.from.0.namespaceSelector.matchLabels.[kubernetes.io/metadata.name]"]
      - select: {kind: Namespace, labelSelector: pod-security.kubernetes.io/enforce=privileged}
        fieldPaths: [metadata.name]
        options: {delimiter: -sandbox, index: 0}
  - source: {kind: Namespace, name: evalbus-sandbox, fieldPath: metadata.name}
    targets:
      - select: {namespace: evalbus-sandbox}
        fieldPaths: [metadata.namespace]
      - select: {kind: ConfigMap, name: evalbus}
        fieldPaths: [data.EVALBUS_CODE_SANDBOX_URL]
        options: {delimiter: ., index: 1}
