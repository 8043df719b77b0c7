apiVersion: v1
kind: Service
metadata:
  name: nats
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: nats}
  ports:
    - {name: client, port: 4222}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nats
spec:
  serviceName: nats
  selector:
    matchLabels: {app.kubernetes.io/name: nats}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nats}
    spec:
      containers:
        - name: server
          image: nats:2.12-alpine
          args: [--config, /etc/nats/nats.conf, --jetstream, --store_dir, /data]
          ports:
            - {name: client, containerPort: 4222}
          env:
            - name: EVALBUS_NATS_PASSWORD
              valueFrom: {secretKeyRef: {name: evalbus, key: EVALBUS_NATS_PASSWORD}}
            - name: SUBSCRIBER_PASSWORD
              valueFrom: {secretKeyRef: {name: evalbus, key: SUBSCRIBER_PASSWORD}}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/nats}
      volumes:
        - name: config
          configMap: {name: nats}
