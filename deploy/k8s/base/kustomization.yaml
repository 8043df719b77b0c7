# It needs the Secret `evalbus`, which no manifest holds: see docs/how-to/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - namespace.yaml
  - deployments.yaml
  - disruption-budgets.yaml
  - gateway.yaml
  - network-policies.yaml

# Selectors are written out: `includeSelectors` would also rewrite the network policies' peers.
labels:
  - pairs: {app.kubernetes.io/name: evalbus}

patches:
  - path: every-service.yaml
    target: {kind: Deployment}
  - path: secret-key.yaml
    target: {kind: Deployment, name: evalbus-(registry|runner|judge|reporter)}
  - path: memory.yaml

configMapGenerator:
  - name: evalbus
    literals:
      - EVALBUS_HOST=0.0.0.0
      - EVALBUS_PORT=8400
      - EVALBUS_DRAIN_SECONDS=60
      - EVALBUS_NATS_USER=evalbus
      - EVALBUS_PRESET_CACHE=/tmp/presets
