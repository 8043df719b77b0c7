apiVersion: v1
kind: ServiceAccount
metadata:
  name: evalbus
  annotations: # for a web identity; with EKS Pod Identity, remove it
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/evalbus
automountServiceAccountToken: false
---
# Only for EKS Pod Identity, whose agent has these addresses on each node.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: evalbus-pod-identity
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: evalbus}
  policyTypes: [Egress]
  egress:
    - to:
        - ipBlock: {cidr: 169.254.170.23/32}
        - ipBlock: {cidr: "fd00:ec2::23/128"}
      ports: [{port: 80}]
