# A Redis, and three pods that each say whether they lead. `make image` builds the sidecar's image.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: redis
spec:
  # Two servers behind one address would each elect a leader.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: redis}
  template:
    metadata:
      labels: {app: redis}
    spec:
      containers:
        - name: redis
          image: docker.io/library/redis:8
          command: [redis-server, --save, "", --protected-mode, "no"]
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: {app: redis}
  ports:
    - port: 6379
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      serviceAccountName: web
      containers:
        - name: app
          image: docker.io/library/busybox:1.37
          command:
            - sh
            - -c
            - |
              trap exit TERM
              while :; do
                wget -qO- localhost:4040/leader 2>/dev/null && echo || echo following
                sleep 2 & wait
              done
      initContainers:
        - name: tenure
          image: localhost/tenure:dev
          imagePullPolicy: IfNotPresent
          args: [agent]
          restartPolicy: Always
          env:
            - {name: TENURE_POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: TENURE_NAME, value: $(POD_NAMESPACE)/web}
            - {name: TENURE_REDIS, value: "redis://redis"}
          ports:
            - {name: tenure-metrics, containerPort: 4041}
          startupProbe:
            httpGet: {path: /readyz, port: tenure-metrics}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: tenure-metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: tenure-metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 5m, memory: 16Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: web
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: web-tenure
rules:
  - {apiGroups: [""], resources: [pods], verbs: [watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: web-tenure
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: web-tenure}
subjects:
  - {kind: ServiceAccount, name: web}
