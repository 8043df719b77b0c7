apiVersion: v1
kind: Service
metadata:
  name: evalbus-gateway
spec:
  selector: {app.kubernetes.io/component: gateway}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: evalbus
  annotations: # uploads are large and events are streamed; other controllers have their own names
    nginx.ingress.kubernetes.io/proxy-body-size: 2g
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "900"
spec:
  rules:
    - host: evalbus.localhost
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: evalbus-gateway
                port: {name: http}
