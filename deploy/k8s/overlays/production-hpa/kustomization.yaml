# Managed back ends, on a cluster with no operators. Edit components/managed.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

transformers: [../../default-namespace]

resources: [../../base]

components:
  - ../../components/sandbox
  - ../../components/managed
  - ../../components/hpa
  # - ../../components/http-route
  # - ../../components/pod-identity
