apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  # `replicas` is omitted, because KEDA sets it.
  selector:
    matchLabels: {app.kubernetes.io/name: emowatch, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: emowatch, app.kubernetes.io/component: worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "6066"}
    spec:
      containers:
        - name: worker
          image: emowatch
          args: [worker, --host=0.0.0.0]
          envFrom:
            - configMapRef: {name: emowatch}
            - secretRef: {name: emowatch}
          ports:
            - {name: http, containerPort: 6066}
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 60}
          # /healthz passes while a dependency is unavailable, because a restart would not help.
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
