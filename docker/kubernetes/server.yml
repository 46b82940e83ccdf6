# Read-only copies of the consumer's model. First make their token:
#   kubectl create secret generic stream-lms-server --from-literal=token="$(openssl rand -hex 32)"
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-lms-server
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: stream-lms, app.kubernetes.io/component: server }
  template:
    metadata:
      labels: { app.kubernetes.io/name: stream-lms, app.kubernetes.io/component: server }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8080" }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: server
          image: stream-lms:0.1.0
          args: [serve, --host, 0.0.0.0, --port, "8080"]
          envFrom:
            - configMapRef: { name: stream-lms }
            - secretRef: { name: stream-lms-kafka, optional: true }
          env:
            - name: STREAM_LMS_TOKEN
              valueFrom:
                secretKeyRef: { name: stream-lms-server, key: token }
          ports:
            - { name: http, containerPort: 8080 }
          lifecycle:
            preStop:
              exec: { command: [sleep, "5"] } # until the Service has stopped sending it requests
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata:
  name: stream-lms-server
spec:
  selector: { app.kubernetes.io/name: stream-lms, app.kubernetes.io/component: server }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-lms-server
spec:
  minAvailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: stream-lms, app.kubernetes.io/component: server }
