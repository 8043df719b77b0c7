# Reaches the gateway through the Gateway API. Edit http-route.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: [http-route.yaml]

# The Ingress stays, so that traffic can be moved over. Then remove it with:
# patches:
#   - patch: |
#       $patch: delete
#       apiVersion: networking.k8s.io/v1
#       kind: Ingress
#       metadata: {name: evalbus}
