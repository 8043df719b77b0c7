apiVersion: builtin
kind: NamespaceTransformer
metadata:
  name: own-namespace
  namespace: my-evalbus # Edit this.
unsetOnly: true
