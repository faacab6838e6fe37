apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-pod
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: streamapp
          image: streamapp:0.1.0
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          envFrom:
            - configMapRef: {name: streamapp-settings}
            - secretRef: {name: streamapp-variables, optional: true}
          env:
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: streamapp, key: database-password}
          volumeMounts:
            - {name: spool, mountPath: /spool}
            - {name: config, mountPath: /app/streamapp.toml, subPath: streamapp.toml, readOnly: true}
            - {name: keys, mountPath: /run/secrets/streamapp, readOnly: true}
      volumes:
        - name: spool
          emptyDir: {sizeLimit: 20Gi}
        - name: config
          configMap: {name: streamapp-config}
        - name: keys
          secret: {secretName: streamapp-keys, optional: true, defaultMode: 288}  # 0440
