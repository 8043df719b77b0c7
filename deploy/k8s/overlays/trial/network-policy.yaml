apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: back-ends
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [nats, mongo, minio]}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: evalbus}
      ports: [{port: client}]
