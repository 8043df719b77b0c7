# Only the privileged level admits a pod without the default seccomp and AppArmor profiles. So the
# sandbox has a namespace to itself, which holds no Secret. Let nobody else make pods here.
apiVersion: v1
kind: Namespace
metadata:
  name: evalbus-sandbox
  labels:
    pod-security.kubernetes.io/enforce: privileged
