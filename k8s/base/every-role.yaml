apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-role
spec:
  template:
    spec:
      terminationGracePeriodSeconds: 20
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: streamapp}
          matchLabelKeys: [app.kubernetes.io/component]
      containers:
        - name: streamapp
          env:
            - {name: STREAMAPP_WEB__HOST, value: 0.0.0.0}
            - {name: STREAMAPP_WEB__PORT, value: "6066"}
          ports:
            - {name: web, containerPort: 6066}
          # The port opens only after the migrations.
          startupProbe:
            httpGet: {path: /healthz, port: web}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: web}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: web}
            periodSeconds: 10
            timeoutSeconds: 5
