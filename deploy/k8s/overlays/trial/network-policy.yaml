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
---
# A pod with this label, in any namespace, may read result events as NATS's user `subscriber`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: subscribers
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: nats}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {evalbus/subscriber: "true"}
      ports: [{port: client}]
