# Gives Triton one NVIDIA GPU. The cluster needs NVIDIA's device plugin.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [../base]

images:
  - {name: .*emowatch-triton, newTag: 0.1.0-gpu}  # matches any registry that the base sets

patches:
  - path: triton.yaml
