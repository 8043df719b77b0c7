# Installs in a namespace of your own, and the sandbox in one that has `-sandbox` after that name.
# Edit namespace.yaml, and list this after every other component.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

transformers: [namespace.yaml, references.yaml]
