# What differs between the services. every-service.yaml has the rest.
# Runner, scorer and judge name no replicas, so that an autoscaler can own the number.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: evalbus-gateway
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/component: gateway}
    spec:
      containers:
        - name: evalbus
          args: [serve, gateway]
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          lifecycle:
            preStop: # lets the ingress stop sending here first
              exec: {command: [sleep, "5"]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: evalbus-registry
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: registry}
  template:
    metadata:
      labels: {app.kubernetes.io/component: registry}
    spec:
      containers:
        - name: evalbus
          args: [serve, registry]
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          env:
            - name: EVALBUS_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: evalbus, key: EVALBUS_ADMIN_TOKEN}}
            - name: EVALBUS_OIDC_CLIENT_SECRET
              valueFrom: {secretKeyRef: {name: evalbus, key: EVALBUS_OIDC_CLIENT_SECRET, optional: true}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: evalbus-runner
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: runner}
  template:
    metadata:
      labels: {app.kubernetes.io/component: runner}
    spec:
      containers:
        - name: evalbus
          args: [serve, runner]
          resources:
            requests: {cpu: "1", memory: 384Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: evalbus-scorer
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: scorer}
  template:
    metadata:
      labels: {app.kubernetes.io/component: scorer}
    spec:
      containers:
        - name: evalbus
          args: [serve, scorer]
          resources:
            requests: {cpu: "1", memory: 512Mi}
          env:
            - name: EVALBUS_CODE_SANDBOX_URL # a sandbox of your own, in place of components/sandbox
              valueFrom: {secretKeyRef: {name: evalbus, key: EVALBUS_CODE_SANDBOX_URL, optional: true}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: evalbus-judge
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: judge}
  template:
    metadata:
      labels: {app.kubernetes.io/component: judge}
    spec:
      containers:
        - name: evalbus
          args: [serve, judge]
          resources:
            requests: {cpu: 500m, memory: 384Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: evalbus-review
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/component: review}
  template:
    metadata:
      labels: {app.kubernetes.io/component: review}
    spec:
      containers:
        - name: evalbus
          args: [serve, review]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: evalbus-reporter
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: reporter}
  template:
    metadata:
      labels: {app.kubernetes.io/component: reporter}
    spec:
      containers:
        - name: evalbus
          args: [serve, reporter]
          resources:
            requests: {cpu: 500m, memory: 512Mi}
