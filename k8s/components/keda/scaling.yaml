apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: streamapp-process
spec:
  scaleTargetRef: {name: streamapp-process}
  # The relay sends nothing while there is no worker, so there would be no lag to wake one.
  minReplicaCount: 1
  maxReplicaCount: 12
  triggers:
    - type: kafka
      metadata:
        bootstrapServers: from STREAMAPP_BROKER_URL
        topic: streamapp.chunks
        consumerGroup: streamapp.service.chunks
        offsetResetPolicy: earliest
        # The relay keeps about six chunks a worker on the topic, whatever the backlog. This must stay below that.
        lagThreshold: "4"
