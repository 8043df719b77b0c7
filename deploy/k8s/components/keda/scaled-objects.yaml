# Lag is the steps that are queued or in hand; lagThreshold is how many one replica should have.
# One replica always runs, because it answers requests and makes the consumer that KEDA reads.
# The overlay says where NATS is.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: evalbus-runner
spec:
  scaleTargetRef: {name: evalbus-runner}
  minReplicaCount: 1
  maxReplicaCount: 10
  triggers:
    - type: nats-jetstream
      metadata:
        stream: EVALBUS_WORK_RUNNER
        consumer: runner
        lagThreshold: "16"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: evalbus-scorer
spec:
  scaleTargetRef: {name: evalbus-scorer}
  minReplicaCount: 1
  maxReplicaCount: 10
  triggers:
    - type: nats-jetstream
      metadata:
        stream: EVALBUS_WORK_SCORER
        consumer: scorer
        lagThreshold: "8"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: evalbus-judge
spec:
  scaleTargetRef: {name: evalbus-judge}
  minReplicaCount: 1
  maxReplicaCount: 10
  triggers:
    - type: nats-jetstream
      metadata:
        stream: EVALBUS_WORK_JUDGE
        consumer: judge
        lagThreshold: "16"
