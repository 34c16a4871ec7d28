# One Redis with an AOF. With a managed Redis, leave this out and change FANFOLD_REDIS_URL in the other files.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: fanfold-redis
spec:
  serviceName: fanfold-redis
  replicas: 1
  selector:
    matchLabels: {app: fanfold, role: redis}
  template:
    metadata:
      labels: {app: fanfold, role: redis}
    spec:
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7
          args: [redis-server, /etc/redis/redis.conf, --requirepass, $(REDISCLI_AUTH)]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: fanfold, key: REDIS_PASSWORD}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec:
              command: [redis-cli, -e, -p, "6379", ping]
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            # Twice the maxmemory of redis.conf.
            requests: {cpu: 500m, memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/redis}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: fanfold}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: fanfold-redis
spec:
  selector: {app: fanfold, role: redis}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fanfold-redis
spec:
  podSelector:
    matchLabels: {app: fanfold, role: redis}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: fanfold}
      ports:
        - port: 6379
