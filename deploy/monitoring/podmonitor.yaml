apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: outrider
spec:
  namespaceSelector: { any: true }
  selector:
    matchLabels: { outrider-metrics: scrape }
  podMetricsEndpoints:
    - port: outrider-admin
      path: /metrics
      interval: 15s
      relabelings:
        - { targetLabel: job, replacement: outrider }
