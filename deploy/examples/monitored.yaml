# Add this to another example where the Prometheus Operator and Grafana's dashboard sidecar run.
syncCatalog:
  metrics:
    serviceMonitor:
      enabled: true
    alerts:
      enabled: true
    dashboard:
      enabled: true
