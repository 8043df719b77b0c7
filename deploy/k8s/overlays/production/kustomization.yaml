# Managed back ends, scaled by KEDA. Edit components/managed, and NATS's monitoring address below.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

transformers: [../../default-namespace]

resources: [../../base]

components:
  - ../../components/sandbox
  - ../../components/managed
  - ../../components/keda
  - ../../components/monitoring
  # - ../../components/http-route
  # - ../../components/pod-identity

patches:
  # KEDA puts a node's name before this address, so it must be NATS's headless Service.
  - target: {kind: ScaledObject}
    patch: |
      - {op: add, path: /spec/triggers/0/metadata/natsServerMonitoringEndpoint, value: "nats-headless.nats.svc.cluster.local:8222"}
      - {op: add, path: /spec/triggers/0/metadata/account, value: $G}
