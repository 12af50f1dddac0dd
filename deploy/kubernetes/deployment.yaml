# The models are stored in Kafka, so the pods need no disk and no stable name.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamd
spec:
  replicas: 2
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8700"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35 # the pause below, and up to 25 s for the last save
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: streamd}
      containers:
        - name: streamd
          image: streamd
          ports:
            - {name: http, containerPort: 8700}
          env:
            - name: STREAMD_TOKEN
              valueFrom:
                secretKeyRef: {name: streamd, key: token}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 2Gi}
          startupProbe:
            httpGet: {path: /-/healthy, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /-/healthy, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # A new pod gets traffic once it is learning. Later, an outage of Kafka makes every pod unready at once,
          # though they still answer from memory, so a pod is only taken out of the Service after an hour.
          readinessProbe:
            httpGet: {path: /-/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 720
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]} # until the Service has stopped sending requests here
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/streamd, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: streamd}
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
