# Scraping and alerts for the Prometheus Operator, and a dashboard for Grafana's sidecar.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: [pod-monitor.yaml, alerts.yaml]

patches:
  # kube-prometheus-stack reads only what carries the name of its Helm release. Edit the value.
  - target: {group: monitoring.coreos.com}
    patch: |
      - {op: add, path: /metadata/labels, value: {release: kube-prometheus-stack}}

configMapGenerator:
  - name: evalbus-dashboard
    files: [evalbus.json=dashboard.json]
    options:
      labels: {grafana_dashboard: "1"}
      disableNameSuffixHash: true
