apiVersion: v1
kind: Service
metadata:
  name: streamapp
spec:
  selector: {app.kubernetes.io/name: streamapp, app.kubernetes.io/component: status}
  ports:
    - {name: web, port: 6066, targetPort: web}
