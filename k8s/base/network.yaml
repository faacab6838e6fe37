# Nothing in, and only DNS out. Other policies add to that.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: streamapp
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: streamapp}
  policyTypes: [Ingress, Egress]
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: streamapp-dashboard
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: streamapp, app.kubernetes.io/component: status}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {streamapp-client: "true"}
      ports:
        - port: 6066
