apiVersion: v1
kind: Service
metadata:
  name: evalbus-gateway
spec:
  selector: {app.kubernetes.io/name: evalbus, app.kubernetes.io/component: gateway}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: evalbus
  # Uploads are large and events are streamed. These are ingress-nginx's names for that, and it is
  # retired: give your controller's, or use components/http-route.
  annotations:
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
