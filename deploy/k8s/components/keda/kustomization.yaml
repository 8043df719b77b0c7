# Scales runner, scorer and judge on JetStream's lag. It needs KEDA.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: [scaled-objects.yaml]
