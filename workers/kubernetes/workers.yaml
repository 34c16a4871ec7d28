# The workers, scaled on the backlog. docs/operations.md has the secrets and the metric that this needs.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fanfold-worker
spec:
  # No `replicas`: the autoscaler below owns the number.
  minReadySeconds: 10
  selector:
    matchLabels: {app: fanfold, role: worker}
  template:
    metadata:
      labels: {app: fanfold, role: worker}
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
        - name: worker
          image: fanfold:0.2.0
          args: [worker, --concurrency, "200", --log-json]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: fanfold, key: REDIS_PASSWORD}
            - name: FANFOLD_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@fanfold-redis:6379/0
            - name: FANFOLD_CONFIG
              value: /app/config/fanfold.toml
          envFrom:
            - secretRef: {name: fanfold-keys}
            - secretRef: {name: fanfold-objects, optional: true}
          livenessProbe:
            exec:
              command: [fanfold, health, worker, --liveness]
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 25
            failureThreshold: 3
          resources:
            requests: {cpu: 500m, memory: 512Mi}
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
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: fanfold-worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: fanfold-worker}
  # One stays, to deliver notices, collect provider batches and expire old jobs.
  minReplicas: 1
  # More workers than the provider's limits can feed only wait.
  maxReplicas: 10
  metrics:
    - type: External
      external:
        metric: {name: fanfold_backlog_rows}
        target: {type: AverageValue, averageValue: "2000"}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 300
      policies:
        - {type: Pods, value: 1, periodSeconds: 60}
