# The learner and a standby. The state is in Kafka, so they need no volume.
apiVersion: v1
kind: ConfigMap
metadata:
  name: stream-lms
data:
  # The server reads these too, and takes the ones that it has.
  STREAM_LMS_BOOTSTRAP: kafka:9092
  STREAM_LMS_TOPIC: sensors
  STREAM_LMS_TARGET: power
  STREAM_LMS_OUTPUT_TOPIC: predictions
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-lms-consumer
spec:
  replicas: 2
  strategy:
    # A pod whose options contradict the stored model is never ready, so the old ones stay.
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: stream-lms, app.kubernetes.io/component: consumer }
  template:
    metadata:
      labels: { app.kubernetes.io/name: stream-lms, app.kubernetes.io/component: consumer }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60 # for the last checkpoint and its snapshot
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: consumer
          image: stream-lms:0.1.0
          args: [consume, --metrics-host, 0.0.0.0, --metrics-port, "9464"]
          envFrom:
            - configMapRef: { name: stream-lms }
            - secretRef: { name: stream-lms-kafka, optional: true } # STREAM_LMS_SASL_PASSWORD
          ports:
            - { name: metrics, containerPort: 9464 }
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
