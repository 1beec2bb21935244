# Gives Triton one NVIDIA GPU. The host needs the NVIDIA Container Toolkit.
services:
  triton:
    image: emowatch-triton:0.1.0-gpu
    build: {target: triton-gpu}
    command: [--model-repository=/models, --model-control-mode=poll, --model-config-name=gpu]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
