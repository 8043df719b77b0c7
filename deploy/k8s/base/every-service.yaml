apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-service
spec:
  selector: # A Deployment's selector cannot be changed by an upgrade.
    matchLabels: {app.kubernetes.io/name: evalbus}
  template:
    metadata:
      labels: {app.kubernetes.io/name: evalbus}
    spec:
      terminationGracePeriodSeconds: 75 # more than EVALBUS_DRAIN_SECONDS
      automountServiceAccountToken: false
      enableServiceLinks: false # a Service's variables would be read as EVALBUS_ settings
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: evalbus}
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: evalbus
          image: evalbus
          command: [evalbus]
          ports:
            - {name: http, containerPort: 8400}
          envFrom:
            - configMapRef: {name: evalbus}
          env:
            - name: EVALBUS_NATS_PASSWORD
              valueFrom: {secretKeyRef: {name: evalbus, key: EVALBUS_NATS_PASSWORD}}
            - name: EVALBUS_MONGO_URL
              valueFrom: {secretKeyRef: {name: evalbus, key: EVALBUS_MONGO_URL}}
            - name: EVALBUS_S3_ACCESS_KEY # the pod's identity can replace these two
              valueFrom: {secretKeyRef: {name: evalbus, key: EVALBUS_S3_ACCESS_KEY, optional: true}}
            - name: EVALBUS_S3_SECRET_KEY
              valueFrom: {secretKeyRef: {name: evalbus, key: EVALBUS_S3_SECRET_KEY, optional: true}}
          startupProbe: # a service listens once its back ends answer
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: tls, mountPath: /etc/evalbus/tls, readOnly: true}
      volumes:
        - name: tmp # uploads, datasets being read and exports pass through here
          emptyDir: {sizeLimit: 20Gi}
        - name: tls
          secret: {secretName: evalbus-tls, optional: true}
