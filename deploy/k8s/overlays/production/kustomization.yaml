# Managed back ends, scaled by KEDA. Edit components/managed, and NATS's monitoring address below.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: evalbus

resources: [../../base]

components:
  - ../../components/managed
  - ../../components/keda
  - ../../components/monitoring

patches:
  - target: {kind: ScaledObject}
    patch: |
      - {op: add, path: /spec/triggers/0/metadata/natsServerMonitoringEndpoint, value: "nats-0.example.com:8222"}
      - {op: add, path: /spec/triggers/0/metadata/account, value: $G}
