apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: evalbus-runner
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: evalbus-runner}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: evalbus-scorer
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: evalbus-scorer}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: evalbus-judge
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: evalbus-judge}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
