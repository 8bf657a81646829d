# Written by `make manifests` from values.yaml.
enabled: true
imagePullPolicy: IfNotPresent
imagePullSecrets: []
redis: ''
redisUrlSecret: {name: '', key: url}
keyPrefix: ''
allowUnidentified: false
auth: {username: '', existingSecret: '', passwordKey: password}
sentinelAuth: {username: '', existingSecret: '', passwordKey: password}
tls: {existingSecret: '', clientCertificate: false, serverName: '', skipVerify: false}
name: ''
lease: 5s
standby: false
priority: 0
port: 4040
metricsPort: 4041
logFormat: text
logLevel: info
appProbe: ''
appContainers: []
releaseOnDelete: false
jobs: []
jobsInSecret: false
keepMountedJobs: true
extraEnv: []
extraVolumeMounts: []
extraVolumes: []
sidecar: native
readiness: always
copyBinary: false
watchPod: true
rbac: {create: true}
securityContext: {}
leaderLabel: {enabled: false, policy: false}
leaderService:
  enabled: false
  ports: []
networkPolicy:
  enabled: false
  alreadyIsolated: []
  metricsFrom: []
  redisTo: []
  dnsTo: []
  redisPorts: []
  apiServerTo: []
  apiServerPorts: [443, 6443]
monitoring:
  labels: {}
  podMonitor: false
  scrapeAnnotations: false
  prometheusRule: false
  grafanaAlerts: false
  grafanaDatasourceUid: prometheus
  grafanaDashboard: false
  allElections: false
  runbookUrl: ''
  thresholds: {flappingChanges: 3, flappingWindow: 10m, noLeaderFor: 1m, redisUnreachableFor: 2m, lateRenewals: 3, jobOverdueSeconds: 300, jobPausedSeconds: 86400, lockHeldSeconds: 3600, shardsUnownedFor: 2m}
workloads: {}
