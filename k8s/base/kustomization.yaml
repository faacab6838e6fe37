# An overlay adds the addresses of the servers, streamapp.toml, and the ports that the pods may call.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - roles.yaml
  - migrate.yaml
  - service.yaml
  - disruption.yaml
  - network.yaml
labels:
  - pairs: {app.kubernetes.io/name: streamapp}
    includeTemplates: true
patches:
  - path: every-pod.yaml
    target: {kind: Deployment|Job}
  - path: every-role.yaml
    target: {kind: Deployment}
