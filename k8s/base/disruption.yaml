apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamapp
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: streamapp}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [ingest, relay, process, deliver, status]}
