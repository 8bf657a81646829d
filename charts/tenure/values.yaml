# The image built from Tenure's Dockerfile, with its tag. Required.
image: ""
imagePullPolicy: IfNotPresent

# A Redis URL with no password in it, or a list of them for a quorum. This or redisUrlSecret is required.
redis: ""
# A Secret that holds the whole URL.
redisUrlSecret:
  name: ""
  key: url
# Goes before every key and channel, such as "shop:". Changing it makes a new group.
keyPrefix: ""
# Work with a server that cannot be identified, though a failover may then make two leaders.
allowUnidentified: false
# The Redis login. A rotated Secret needs no restart.
auth:
  username: ""
  existingSecret: ""
  passwordKey: password
sentinelAuth:
  username: ""
  existingSecret: ""
  passwordKey: password
# For rediss:// URLs. Without a Secret, the image's public roots are trusted.
tls:
  existingSecret: ""
  # Empty if the Secret has no CA.
  caKey: ca.crt
  # Also present tls.crt and tls.key from the Secret.
  clientCertificate: false
  serverName: ""
  # Accept any certificate. The Secret's CA is then not used.
  skipVerify: false

# The election. By default, NAMESPACE/WORKLOAD.
name: ""
lease: 5s
port: 4040
metricsPort: 4041
logFormat: text
logLevel: info
# Lead only while this answers, such as http://localhost:8080/healthz.
appProbe: ""
# The containers that must be running. By default, all.
appContainers: []
# Hand over as soon as deletion starts, rather than once the app has exited.
releaseOnDelete: false
# Up to 1,000; docs/scheduled-work.md explains each key. A change needs no restart.
#   - name: report
#     cron: "0 3 * * *"                 # with timeZone; or every: 15m
#     url: https://localhost:8443/report
#     caFile: /etc/app-tls/ca.crt       # by default, the image's public roots
#     headers:                          # a value given as text turns the ConfigMap into a Secret
#       Authorization: {file: /etc/cron/token, prefix: "Bearer "}
#       X-Api-Key: {env: API_KEY}
# The other keys are method, body, async, suspend, catchUp, jitter, startingDeadline, lease, timeout,
# onTimeout, retries and leaderOnly.
jobs: []
# The sidecar's own variables and mounts, as a container writes them, for the secrets that jobs name.
extraEnv: []
# Each names one of the pod's volumes, or one of extraVolumes.
extraVolumeMounts: []
extraVolumes: []

# native needs Kubernetes 1.29. Before that, use plain.
sidecar: native
# With leader, only the leader's pod is Ready. Read docs/kubernetes.md first, and prefer leaderService.
readiness: always
# Put the tenure program in the app's containers, at /usr/local/bin/tenure.
copyBinary: false
# Follow the pod's containers and write Events. Off, the sidecar gets no token.
watchPod: true
rbac:
  create: true
resources:
  requests:
    cpu: 5m
    memory: 16Mi
# Merged over the restricted defaults.
securityContext: {}

# Label the leader's pod. This needs patch on the namespace's pods.
leaderLabel:
  enabled: false
  # A ValidatingAdmissionPolicy that confines that permission to the label. Needs Kubernetes 1.30.
  policy: false
# A Service, WORKLOAD-leader, that selects the leader. It turns the label on.
leaderService:
  enabled: false
  # By default, the ports that the app's containers declare.
  ports: []

monitoring:
  # Labels for the PodMonitor and PrometheusRule, such as release: kube-prometheus-stack.
  labels: {}
  podMonitor: false
  scrapeAnnotations: false
  # Choose one of these two, or each alert is raised twice.
  prometheusRule: false
  grafanaAlerts: false
  grafanaDatasourceUid: prometheus
  # One dashboard serves every election, so one release is enough.
  grafanaDashboard: false
  # By default a workload's alerts cover its own election, so releases do not repeat each other.
  allElections: false
  runbookUrl: docs/runbook.md
  thresholds:
    flappingChanges: 3
    flappingWindow: 10m
    noLeaderFor: 1m
    redisUnreachableFor: 2m
    lateRenewals: 3
    jobOverdueSeconds: 300
    # A pause by command. A job with suspend: true raises no alert.
    jobPausedSeconds: 86400
    lockHeldSeconds: 3600

# Values for one of several workloads, by the key given to tenure.workload. Each inherits all but
# name and jobs from above.
workloads: {}
