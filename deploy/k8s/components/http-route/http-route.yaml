apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: evalbus
spec:
  parentRefs: # your Gateway, and its listener that ends TLS
    - {name: shared, namespace: gateways, sectionName: https}
  hostnames: [evalbus.example.com]
  rules:
    - backendRefs:
        - {name: evalbus-gateway, port: 80}
      timeouts:
        request: 0s # none: uploads are large, and a stream of events never ends
