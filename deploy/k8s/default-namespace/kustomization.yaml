# An overlay's `namespace:` would move the sandbox too. This moves only what names no namespace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [transformer.yaml]
