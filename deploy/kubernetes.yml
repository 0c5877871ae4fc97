# Two relays and two consumers. docs/deploying.md says what to change, and what the three Secrets hold.
apiVersion: v1
kind: ConfigMap
metadata:
  name: unstale
data:
  UNSTALE_KAFKA_BROKERS: kafka:9092
  UNSTALE_LISTEN: ":9090"
  UNSTALE_LOG_FORMAT: json
---
# Leave this out if your own tools make the tables and topics.
apiVersion: batch/v1
kind: Job
metadata:
  name: unstale-setup
spec:
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: setup
          image: registry.example.com/unstale:0.1.0
          args: [setup]
          envFrom:
            - configMapRef: { name: unstale }
            - secretRef: { name: unstale-setup }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
---
# Leave this out if your services embed a relay.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: unstale-relay
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: { app: unstale-relay }
  template:
    metadata:
      labels: { app: unstale-relay }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9090" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: unstale-relay }
      containers:
        - name: relay
          image: registry.example.com/unstale:0.1.0
          args: [relay]
          envFrom:
            - configMapRef: { name: unstale }
            - secretRef: { name: unstale-relay }
          ports:
            - { name: http, containerPort: 9090 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 256Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
---
# One such Deployment, with an UNSTALE_GROUP of its own, for each Redis.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: unstale-consumer
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: { app: unstale-consumer }
  template:
    metadata:
      labels: { app: unstale-consumer }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9090" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: unstale-consumer }
      containers:
        - name: consumer
          image: registry.example.com/unstale:0.1.0
          args: [consume]
          envFrom:
            - configMapRef: { name: unstale }
            - secretRef: { name: unstale-consumer }
          ports:
            - { name: http, containerPort: 9090 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 256Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
