# Workers have no local storage: state is in Kafka, history in PostgreSQL, and a lock elects one desk.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: enginewatch
  labels: {app.kubernetes.io/name: enginewatch}
spec:
  # `replicas` is omitted, because each apply would override the autoscaler.
  selector:
    matchLabels: {app.kubernetes.io/name: enginewatch}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: enginewatch}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # they add variables such as ENGINEWATCH_PORT, which are invalid settings
      terminationGracePeriodSeconds: 15
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: enginewatch}
      initContainers:
        # numba reads its cache only from a writable directory, and the root file system is read-only.
        - name: copy-kernels
          image: &image enginewatch:local  # replace with the image's name in your registry
          command: [cp, -R, /var/cache/enginewatch/., /cache]
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 32Mi}
            limits: {memory: 128Mi}
          volumeMounts:
            - {name: cache, mountPath: /cache}
      containers:
        - name: worker
          image: *image
          securityContext: *restricted
          env:
            - {name: ENGINEWATCH_CONFIG, value: /etc/enginewatch/enginewatch.toml}
            - name: ENGINEWATCH_DESK_DATABASE
              valueFrom:
                secretKeyRef: {name: enginewatch, key: database-url}
          ports:
            - {name: http, containerPort: 6066}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          # The kernels are recompiled if the CPU model differs from that of the image build.
          startupProbe:
            tcpSocket: {port: http}
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          # Not /healthz: a restart does not fix a broker outage, and a stalled worker exits.
          livenessProbe:
            tcpSocket: {port: http}
            periodSeconds: 30
          volumeMounts:
            - {name: settings, mountPath: /etc/enginewatch, readOnly: true}
            - {name: secrets, mountPath: /etc/enginewatch-secrets, readOnly: true}
            - {name: cache, mountPath: /var/cache/enginewatch}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: enginewatch}}
        - {name: secrets, secret: {secretName: enginewatch}}
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: enginewatch
  labels: {app.kubernetes.io/name: enginewatch}
spec:
  selector: {app.kubernetes.io/name: enginewatch}
  ports:
    - {name: http, port: 6066, targetPort: http}
---
# For Prometheus: a DNS record for each worker, including workers that are not ready.
apiVersion: v1
kind: Service
metadata:
  name: enginewatch-workers
  labels: {app.kubernetes.io/name: enginewatch}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: enginewatch}
  ports:
    - {name: http, port: 6066, targetPort: http}
