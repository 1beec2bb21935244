# You must provide Kafka, Redis, KEDA and a Secret named emowatch: see docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: emowatch

resources: [worker.yaml, dashboard.yaml, triton.yaml, scaling.yaml]

images:
  - {name: emowatch, newName: registry.example.com/emowatch, newTag: 0.1.0}
  - {name: emowatch-triton, newName: registry.example.com/emowatch-triton, newTag: 0.1.0}

configMapGenerator:
  - name: emowatch
    literals:
      - EMOWATCH_KAFKA=kafka.example.com:9092
      - EMOWATCH_GROUP=emowatch
      - EMOWATCH_TRITON=triton:8001

patches:
  - path: unprivileged.yaml
    target: {kind: Deployment}

# Copy the workers' brokers and consumer group to the KEDA trigger.
replacements:
  - source: {kind: ConfigMap, name: emowatch, fieldPath: data.EMOWATCH_KAFKA}
    targets:
      - select: {kind: ScaledObject}
        fieldPaths: [spec.triggers.0.metadata.bootstrapServers]
  - source: {kind: ConfigMap, name: emowatch, fieldPath: data.EMOWATCH_GROUP}
    targets:
      - select: {kind: ScaledObject}
        fieldPaths: [spec.triggers.0.metadata.consumerGroup]
