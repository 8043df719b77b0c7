apiVersion: v1
kind: Service
metadata:
  name: mongo
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: mongo}
  ports:
    - {name: client, port: 27017}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: mongo
spec:
  serviceName: mongo
  selector:
    matchLabels: {app.kubernetes.io/name: mongo}
  template:
    metadata:
      labels: {app.kubernetes.io/name: mongo}
    spec:
      containers:
        - name: server
          image: mongo:8.0
          ports:
            - {name: client, containerPort: 27017}
          env:
            # Without this it will not start on Linux 6.19 to 7.0.13.
            - {name: GLIBC_TUNABLES, value: glibc.pthread.rseq=1}
            - {name: MONGO_INITDB_ROOT_USERNAME, value: evalbus}
            - name: MONGO_INITDB_ROOT_PASSWORD
              valueFrom: {secretKeyRef: {name: evalbus, key: MONGO_PASSWORD}}
          volumeMounts:
            - {name: data, mountPath: /data/db}
