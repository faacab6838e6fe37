apiVersion: batch/v1
kind: Job
metadata:
  name: streamapp-migrate
spec:
  backoffLimit: 10
  # A Job cannot be changed, so it has to be gone before the next version is applied.
  ttlSecondsAfterFinished: 300
  template:
    metadata:
      labels: {app.kubernetes.io/component: migrate}
    spec:
      restartPolicy: Never
      containers:
        - name: streamapp
          args: [migrate]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
