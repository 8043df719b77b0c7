apiVersion: apps/v1
kind: Deployment
metadata:
  name: evalbus-sandbox
  namespace: evalbus-sandbox
  labels: {app.kubernetes.io/name: evalbus-sandbox}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: evalbus-sandbox}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: evalbus-sandbox
        app.kubernetes.io/component: sandbox
        evalbus/code-sandbox: "true" # lets the scorer out to it
    spec:
      terminationGracePeriodSeconds: 75 # more than EVALBUS_DRAIN_SECONDS
      automountServiceAccountToken: false
      enableServiceLinks: false
      shareProcessNamespace: true # The pod's first process then reaps those that bubblewrap leaves.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        # The default profiles forbid a new user namespace, and mounts in it. bubblewrap needs no
        # more: it has no capability, and mounts no /proc, so that stays masked. Each program gets
        # a seccomp filter of its own.
        seccompProfile: {type: Unconfined}
        appArmorProfile: {type: Unconfined}
      containers:
        - name: evalbus
          image: evalbus
          command: [evalbus]
          args: [serve, sandbox]
          ports:
            - {name: http, containerPort: 8400}
          env:
            - {name: EVALBUS_HOST, value: 0.0.0.0}
            - {name: EVALBUS_PORT, value: "8400"}
            - {name: EVALBUS_DRAIN_SECONDS, value: "60"}
            - {name: EVALBUS_CODE_PROGRAMS, value: "2"}
            # - {name: EVALBUS_CODE_PYTHONS, value: data-science=/opt/envs/data}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe: # It fails on a node where bubblewrap cannot work, and the log says why.
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 10
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 5Gi} # Programs wait until they fit. This fits the largest `memory_mb`.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: evalbus-sandbox
  namespace: evalbus-sandbox
spec:
  selector: {app.kubernetes.io/name: evalbus-sandbox}
  ports:
    - {name: http, port: 8400, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: evalbus-sandbox
  namespace: evalbus-sandbox
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: evalbus-sandbox}
