apiVersion: apps/v1
kind: Deployment
metadata:
  name: triton
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: emowatch, app.kubernetes.io/component: triton}
  template:
    metadata:
      labels: {app.kubernetes.io/name: emowatch, app.kubernetes.io/component: triton}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8002"}
    spec:
      nodeSelector: {kubernetes.io/arch: amd64}
      containers:
        - name: triton
          image: emowatch-triton
          args: [--model-repository=/models]
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          startupProbe: {httpGet: {path: /v2/health/ready, port: http}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /v2/health/live, port: http}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /v2/health/ready, port: http}, timeoutSeconds: 5}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 256Mi}}
---
apiVersion: v1
kind: Service
metadata:
  name: triton
spec:
  selector: {app.kubernetes.io/name: emowatch, app.kubernetes.io/component: triton}
  ports:
    - {name: grpc, port: 8001, targetPort: grpc}
---
# Triton has no authentication, so only emowatch's pods may call it. Its metrics port is unrestricted.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: triton
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: emowatch, app.kubernetes.io/component: triton}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: emowatch}
      ports: [{port: 8001}]
    - ports: [{port: 8002}]
