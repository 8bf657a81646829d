apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: tenure
          image: localhost/tenure:dev
          imagePullPolicy: IfNotPresent
          args: [agent]
          restartPolicy: Always
          env:
            - {name: TENURE_POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            # Without the annotation the name ends in a slash, and the agent refuses to start.
            - {name: ELECTION, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['tenure/name']"}}}
            - {name: TENURE_NAME, value: $(POD_NAMESPACE)/$(ELECTION)}
            - {name: TENURE_REDIS, valueFrom: {secretKeyRef: {name: tenure, key: url}}}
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
