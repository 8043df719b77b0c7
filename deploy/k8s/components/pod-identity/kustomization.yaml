# Signs S3 requests as the pods' own cloud identity. Leave the two S3 keys out of the Secret.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: [identity.yaml]

configMapGenerator:
  - name: evalbus
    behavior: merge
    literals:
      - EVALBUS_S3_POD_IDENTITY=true

patches:
  - target: {kind: Deployment, labelSelector: app.kubernetes.io/name=evalbus}
    patch: |
      - {op: add, path: /spec/template/spec/serviceAccountName, value: evalbus}
