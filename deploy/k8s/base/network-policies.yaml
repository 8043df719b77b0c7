# A service may be scraped, look names up and reach its back ends, and nothing else...
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: evalbus
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: evalbus}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: http}]
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53}
    - to:
        - namespaceSelector: {}
        - ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}
        - ipBlock: {cidr: "::/0", except: ["fe80::/10", "fd00:ec2::/64"]} # AWS's, for its metadata
      ports:
        - {port: 4222} # NATS
        - {port: 27017} # MongoDB
        - {port: 9000} # MinIO
        - {port: 443} # S3, the identity provider, and the presets' data
        - {port: 4318} # the trace collector
---
# ...but the gateway takes users' requests, their workers' connections and their traces...
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: evalbus-gateway
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: evalbus, app.kubernetes.io/component: gateway}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
---
# ...the scorer sends models' code to a sandbox in the cluster that has this label...
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: evalbus-scorer
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: evalbus, app.kubernetes.io/component: scorer}
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {evalbus/code-sandbox: "true"}
---
# ...and these call users' models and webhooks, anywhere but the link-local addresses.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: evalbus-callers
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: evalbus}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [runner, judge, reporter]}
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector: {}
        - ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}
        - ipBlock: {cidr: "::/0", except: ["fe80::/10", "fd00:ec2::/64"]}
