apiVersion: builtin
kind: NamespaceTransformer
metadata:
  name: default-namespace
  namespace: evalbus
unsetOnly: true
