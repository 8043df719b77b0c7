# For trying it out: one NATS, one MongoDB and one MinIO in the cluster, without TLS.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

transformers: [../../default-namespace]

resources: [../../base, nats.yaml, mongo.yaml, minio.yaml, network-policy.yaml]

components: [../../components/sandbox]

images:
  - {name: evalbus, newTag: 0.3.0}
  - {name: evalbus-minio, newTag: 0.3.0}

configMapGenerator:
  - name: evalbus
    behavior: merge
    literals:
      - EVALBUS_NATS_URL=nats://nats:4222
      - EVALBUS_S3_URL=http://minio:9000
  - name: nats
    files: [nats.conf]

patches:
  - path: every-back-end.yaml
    target: {kind: StatefulSet}
  - target: {kind: Deployment} # small enough for a laptop
    patch: |
      - {op: add, path: /spec/replicas, value: 1}
      - {op: replace, path: /spec/template/spec/containers/0/resources/requests/cpu, value: 100m}
