# The HTTP API, the dashboard and /metrics. To reach it from outside the cluster, add an Ingress with TLS.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fanfold-server
spec:
  replicas: 1
  selector:
    matchLabels: {app: fanfold, role: server}
  template:
    metadata:
      labels: {app: fanfold, role: server}
    spec:
      # Above grace_seconds: at SIGTERM it takes nothing new, and saves what it holds.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: fanfold:0.2.0
          args: [serve, --host, 0.0.0.0, --port, "8000", --log-json]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: fanfold, key: REDIS_PASSWORD}
            - name: FANFOLD_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@fanfold-redis:6379/0
            - name: FANFOLD_CONFIG
              value: /app/config/fanfold.toml
            - name: FANFOLD_API_TOKEN
              valueFrom:
                secretKeyRef: {name: fanfold, key: FANFOLD_API_TOKEN}
          envFrom:
            - secretRef: {name: fanfold-objects, optional: true}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          # Not /healthz, which fails while Redis is away: a restart would not mend that.
          livenessProbe:
            httpGet: {path: /, port: http}
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 25
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /app/config}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: fanfold}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: fanfold-server
spec:
  selector: {app: fanfold, role: server}
  ports:
    - {name: http, port: 8000, targetPort: http}
