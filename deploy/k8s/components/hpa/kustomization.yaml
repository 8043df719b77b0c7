# Scales runner, scorer and judge on CPU, for a cluster without KEDA.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: [autoscalers.yaml]
