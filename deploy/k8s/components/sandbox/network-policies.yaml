# Only the scorer may reach the sandbox, and the sandbox may reach nothing, not even DNS.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: evalbus-sandbox
  namespace: evalbus-sandbox
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: evalbus}
          podSelector:
            matchLabels: {app.kubernetes.io/name: evalbus, app.kubernetes.io/component: scorer}
      ports: [{port: http}]
