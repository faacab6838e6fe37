# The ports of your servers. Add `to` with their addresses to narrow it further.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: streamapp-servers
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: streamapp}
  policyTypes: [Egress]
  egress:
    - ports:
        - port: 5432
        - port: 9092
        - port: 22
        - port: 443  # S3 and webhooks
        - port: 587  # e-mail
