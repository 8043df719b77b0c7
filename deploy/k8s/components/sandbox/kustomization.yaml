# Runs the programs that the metric `code` scores. List it before a component that sets the image.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: [namespace.yaml, deployment.yaml, network-policies.yaml]

configMapGenerator:
  - name: evalbus
    behavior: merge
    literals:
      - EVALBUS_CODE_SANDBOX_URL=http://evalbus-sandbox.evalbus-sandbox.svc:8400
