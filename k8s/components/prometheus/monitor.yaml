# A PodMonitor also reaches pods that are not ready, as all are while PostgreSQL is down.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: streamapp
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: streamapp, app.kubernetes.io/component: status}
  podMetricsEndpoints:
    - port: web
      path: /metrics
      authorization:
        credentials: {name: streamapp, key: metrics-token}
