apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: evalbus
spec:
  groups:
    - name: evalbus
      rules:
        - alert: EvalbusDown
          expr: up{container="evalbus"} == 0 or absent(up{container="evalbus"})
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: A service does not answer. Its log names a missing setting or back end.
        - alert: EvalbusBackendAway
          expr: min by (backend) (evalbus_backend_up) == 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: The {{ $labels.backend }} back end is away. Runs wait, and go on once it is back.
        - alert: EvalbusGatewayErrors
          expr: |
            sum(rate(evalbus_http_requests_total{status=~"5.."}[5m]))
              / sum(rate(evalbus_http_requests_total[5m])) > 0.05
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: More than 5% of HTTP requests fail.
        - alert: EvalbusStepsFailing
          # The outcomes left out are success, an interruption, and a user's bad input.
          expr: |
            sum by (stage) (increase(evalbus_steps_total{
              outcome!~"done|(Cancelled|Drained|Unavailable|InvalidInput|TooLarge)Error"
            }[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: Steps of the {{ $labels.stage }} stage fail. Search the logs for "step failed".
        - alert: EvalbusStepsWaiting
          expr: |
            histogram_quantile(0.9,
              sum by (le, stage) (rate(evalbus_step_wait_seconds_bucket[15m]))) > 120
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Steps of the {{ $labels.stage }} stage wait for a worker. Add replicas.
        - alert: EvalbusCallsFailing
          expr: |
            sum(rate(evalbus_calls_total{outcome="error"}[10m]))
              / sum(rate(evalbus_calls_total[10m])) > 0.2
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: More than 20% of the calls to models fail. The runs' logs give the cause.
