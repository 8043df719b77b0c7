# The registry reads traces in helper processes, for up to four workspaces at once.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: evalbus-registry
spec:
  template:
    spec:
      containers:
        - name: evalbus
          resources:
            limits: {memory: 2Gi}
---
# A helper process that reads a file or checks an answer may take 1 GiB. This has room for two.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: evalbus-scorer
spec:
  template:
    spec:
      containers:
        - name: evalbus
          resources:
            limits: {memory: 3Gi}
