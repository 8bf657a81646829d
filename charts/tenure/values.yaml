# docs/chart.md explains these. Text in most may hold templates, as in redis://{{ .Release.Name }}-redis.

# With false, your template is rendered as it is, and no other value is needed.
enabled: true
# The image built from Tenure's Dockerfile. Required. Either text, with its tag, or:
#   {registry: registry.example, repository: tenure, tag: 0.1.0, digest: "", pullPolicy: "", pullSecrets: []}
image:
imagePullPolicy: IfNotPresent
# Names of Secrets. They are added to the pod's, as are global.imagePullSecrets.
imagePullSecrets: []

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
# Never lead and run no jobs. The pod label tenure/standby overrides it.
standby: false
# Among Ready pods, the higher leads and runs the jobs.
priority: 0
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
# Up to 1,000; docs/jobs.md explains each key. A change rolls the pods.
#   - name: report
#     cron: "0 3 * * *"                 # with timeZone; or every: 15m
#     url: https://localhost:8443/report
#     caFile: /etc/app-tls/ca.crt       # by default, the image's public roots
#     headers:                          # a value is text, or says where the sidecar finds it
#       Authorization: {file: /etc/cron/token, prefix: "Bearer "}
#       X-Api-Key: {env: API_KEY}
# The other keys are method, body, async, suspend, catchUp, jitter, startingDeadline, lease, timeout,
# onTimeout, retries and leaderOnly.
jobs: []
# A job that may hold a credential, as in a body, a query or a header, is kept in a Secret. With true, every job is.
jobsInSecret: false
# On an upgrade, keep the Secrets of earlier jobs that pods still mount. For that, Helm needs to list pods.
keepMountedJobs: true
# The sidecar's own variables and mounts, as a container writes them, for the secrets that jobs name.
extraEnv: []
# Each names one of the pod's volumes, or one of extraVolumes.
extraVolumeMounts: []
extraVolumes: []

# native needs Kubernetes 1.29. Before that, use plain, with appProbe so that the agent sees the app exit.
sidecar: native
# With leader, only the leader's pod is Ready. Read docs/kubernetes.md first, and prefer leaderService.
readiness: always
# Put the tenure program in the app's containers, at /usr/local/bin/tenure.
copyBinary: false
# Follow the pod's containers and write Events. Off, the sidecar gets no token.
watchPod: true
rbac:
  create: true
# If each of the app's containers has a CPU limit, the sidecar's is 500m unless it is set here.
resources:
  requests:
    cpu: 10m
    memory: 16Mi
  limits:
    memory: 512Mi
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

# Lets the sidecar's traffic through, for pods that another NetworkPolicy isolates. Peers are written as in a policy.
networkPolicy:
  enabled: false
  # Ingress, Egress or both. Required. In a direction that was open, this policy would cut off the app.
  alreadyIsolated: []
  # Empty, each of these three allows any peer, on its own ports only.
  metricsFrom: []
  redisTo: []
  dnsTo: []
  # By default those in the URL, and 6379 for a Sentinel's servers.
  redisPorts: []
  # Required for Egress, unless watchPod is off.
  apiServerTo: []
  apiServerPorts: [443, 6443]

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
  # Where you publish docs/runbook.md. Unless it is a whole URL, the alerts have no link.
  runbookUrl: ""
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
    shardsUnownedFor: 2m

# Values for one of several workloads, by its name, its annotation tenure/key, or the key given to
# tenure.workload. Each inherits the values above, but name and jobs only if its key is its name.
workloads: {}
