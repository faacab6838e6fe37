apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - scaling.yaml
patches:
  # Or each apply would undo the scaling.
  - target: {kind: Deployment, name: streamapp-process}
    patch: |
      - {op: remove, path: /spec/replicas}
replacements:
  - source:
      kind: ConfigMap
      name: streamapp-settings
      fieldPath: data.STREAMAPP_BROKER_URL
      options: {delimiter: "://", index: 1}
    targets:
      - select: {kind: ScaledObject}
        fieldPaths: [spec.triggers.0.metadata.bootstrapServers]
