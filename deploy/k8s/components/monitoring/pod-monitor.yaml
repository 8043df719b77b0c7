apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: evalbus
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: evalbus}
  podMetricsEndpoints:
    - {port: http, path: /metrics, interval: 15s}
