# Without `AlwaysAllow`, pods that wait for a back end would hold up the draining of its node.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: evalbus-gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: evalbus, app.kubernetes.io/component: gateway}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: evalbus-registry
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: evalbus, app.kubernetes.io/component: registry}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: evalbus-runner
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: evalbus, app.kubernetes.io/component: runner}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: evalbus-scorer
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: evalbus, app.kubernetes.io/component: scorer}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: evalbus-judge
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: evalbus, app.kubernetes.io/component: judge}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: evalbus-review
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: evalbus, app.kubernetes.io/component: review}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: evalbus-reporter
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: evalbus, app.kubernetes.io/component: reporter}
