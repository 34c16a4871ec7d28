# The scheduler, and the volume of its inputs and outputs. With a shared volume or s3:// paths, run two.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fanfold-scheduler
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: fanfold, role: scheduler}
  template:
    metadata:
      labels: {app: fanfold, role: scheduler}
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
        - name: scheduler
          image: fanfold:0.2.0
          args: [schedule, run, --file, /app/config/schedules.yaml, --log-json]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: fanfold, key: REDIS_PASSWORD}
            - name: FANFOLD_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@fanfold-redis:6379/0
            - name: FANFOLD_CONFIG
              value: /app/config/fanfold.toml
          envFrom:
            - secretRef: {name: fanfold-objects, optional: true}
          livenessProbe:
            exec:
              command: [fanfold, health, scheduler, --liveness]
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 25
            failureThreshold: 3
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
            - {name: data, mountPath: /app/data}
      volumes:
        - name: config
          configMap: {name: fanfold}
        - name: tmp
          emptyDir: {}
        - name: data
          persistentVolumeClaim: {claimName: fanfold-data}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fanfold-data
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
