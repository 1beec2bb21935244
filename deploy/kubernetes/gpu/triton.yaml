apiVersion: apps/v1
kind: Deployment
metadata:
  name: triton
spec:
  strategy: {type: Recreate}  # a new pod would wait for the GPU that the old one holds
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: triton
          args: [--model-repository=/models, --model-config-name=gpu]
          resources:  # each of the four instances needs a core, and memory for the CUDA libraries
            requests: {cpu: "4", memory: 6Gi}
            limits: {memory: 10Gi, nvidia.com/gpu: 1}
