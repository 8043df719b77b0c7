# Only the services that store or use credentials can decrypt them.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: uses-credentials
spec:
  template:
    spec:
      containers:
        - name: evalbus
          env:
            - name: EVALBUS_SECRET_KEY
              valueFrom: {secretKeyRef: {name: evalbus, key: EVALBUS_SECRET_KEY}}
            - name: EVALBUS_OLD_SECRET_KEYS
              valueFrom: {secretKeyRef: {name: evalbus, key: EVALBUS_OLD_SECRET_KEYS, optional: true}}
