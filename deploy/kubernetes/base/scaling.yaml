apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker
spec:
  scaleTargetRef: {name: worker}
  minReplicaCount: 2  # never 0: workers end idle conversations and send webhooks even without input
  maxReplicaCount: 12  # EMOWATCH_PARTITIONS
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: 600}  # each change rebalances the group
  triggers:
    - type: kafka
      # Without `topic`, KEDA sums the lag of every topic that the group consumes: the inputs and the internal topic.
      metadata:
        bootstrapServers: set-by-kustomization
        consumerGroup: set-by-kustomization
        lagThreshold: "500"
        offsetResetPolicy: earliest
        excludePersistentLag: "true"  # more workers do not help while Redis or Triton is unavailable
