# Written by `make manifests` from charts/tenure.
groups:
- name: tenure
  rules:
  - alert: TenureLeaseFlapping
    annotations:
      summary: The lease of {{ .Labels.election }} keeps changing hands unplanned.
    expr: |-
      max by (cluster, election) (tenure_leader_changes_total{kind="unplanned"})
      - min_over_time((
          max by (cluster, election) (tenure_leader_changes_total{kind="unplanned"} and ignoring (kind) tenure_redis_up == 1)
        )[10m:10s])
      >= 3
    for: 0s
    labels:
      severity: warning
  - alert: TenureNoLeader
    annotations:
      summary: Nobody leads {{ .Labels.election }}.
    expr: |-
      count by (cluster, election) (
        max by (cluster, election) (tenure_has_leader or tenure_leader) == 0
      )
      and on (cluster, election) (
        (tenure_leader unless tenure_standby == 1)
        or max_over_time(tenure_has_leader[1h]) == 1
      )
    for: 1m
    labels:
      severity: critical
  - alert: TenureAgentsGone
    annotations:
      summary: Every agent of {{ .Labels.election }} has gone.
    expr: |-
      count by (cluster, election) (
        last_over_time((
          min by (cluster, election) (min_over_time(tenure_standby[5m]) or 0 * tenure_leader)
          and on (cluster, election) tenure_leader
        )[1h:30s]) == 0
      )
      unless on (cluster, election) tenure_leader
      and on (cluster, election) (
        last_over_time(tenure_leader[1h])
        unless on (cluster, namespace, pod) last_over_time(kube_pod_owner{owner_kind="Job"}[1h])
      )
    for: 5m
    labels:
      severity: warning
  - alert: TenureMultipleLeaders
    annotations:
      summary: More than one pod leads {{ .Labels.election }}.
    expr: |-
      count by (cluster, election) (
        count by (cluster, election, instance) (
          tenure_leader == 1
          and tenure_leader offset 1m == 1
          and min_over_time(tenure_leader[1m]) == 1
        )
      ) > 1
    for: 1m
    labels:
      severity: critical
  - alert: TenureRedisUnreachable
    annotations:
      summary: Agents of {{ .Labels.election }} cannot use Redis.
    expr: count by (cluster, election) (max_over_time(tenure_redis_up[1m]) == 0 and tenure_redis_up)
    for: 2m
    labels:
      severity: warning
  - alert: TenureRenewalsLate
    annotations:
      summary: The leader of {{ .Labels.election }} renews close to its deadline.
    expr: sum by (cluster, election) (increase(tenure_late_renewals_total[10m])) >= 3
    for: 0s
    labels:
      severity: warning
  - alert: TenureJobOverdue
    annotations:
      summary: The job {{ .Labels.job_name }} of {{ .Labels.election }} has not run on time.
    expr: |-
      (
        min by (cluster, election, job_name) (tenure_job_overdue_seconds and ignoring (job_name, outcome) tenure_redis_up == 1 unless ignoring (job_name, outcome) tenure_standby == 1)
        or min by (cluster, election, job_name) (tenure_job_overdue_seconds unless ignoring (job_name, outcome) tenure_standby == 1)
      ) > 300
    for: 0s
    labels:
      severity: critical
  - alert: TenureJobFailing
    annotations:
      summary: The last run of the job {{ .Labels.job_name }} of {{ .Labels.election }} did not succeed.
    expr: |-
      max by (cluster, election, job_name) (
        tenure_job_failing and ignoring (job_name, outcome) tenure_redis_up == 1 unless ignoring (job_name, outcome) tenure_standby == 1
        unless (
          tenure_job_paused == 1
          unless (tenure_job_running == 1 and ignoring (outcome) tenure_job_last_outcome{outcome="timed_out"} == 1)
        )
        unless ignoring (outcome) tenure_job_last_outcome{outcome="unknown"} == 1
      ) > 0
    for: 2m
    labels:
      severity: warning
  - alert: TenureJobRunUnknown
    annotations:
      summary: The pod that runs the job {{ .Labels.job_name }} of {{ .Labels.election }} has gone silent.
    expr: max by (cluster, election, job_name) (tenure_job_last_outcome{outcome="unknown"} and ignoring (job_name, outcome) tenure_redis_up == 1 unless ignoring (job_name, outcome) tenure_standby == 1)
      > 0
    for: 2m
    labels:
      severity: warning
  - alert: TenureJobPausedLong
    annotations:
      summary: The job {{ .Labels.job_name }} of {{ .Labels.election }} is still paused.
    expr: max by (cluster, election, job_name) (tenure_job_paused_seconds and ignoring (job_name, outcome) tenure_redis_up == 1 unless ignoring (job_name, outcome) tenure_standby == 1) > 86400
    for: 0s
    labels:
      severity: warning
  - alert: TenureJobsRefused
    annotations:
      summary: There is no room for some jobs of {{ .Labels.election }}, so they do not run.
    expr: max by (cluster, election) (tenure_jobs_refused) > 0
    for: 5m
    labels:
      severity: warning
  - alert: TenureClockOutOfStep
    annotations:
      summary: Pods of {{ .Labels.election }} run no jobs, as their clocks are wrong.
    expr: count by (cluster, election) (tenure_clock_out_of_step == 1)
    for: 5m
    labels:
      severity: warning
  - alert: TenureConfigRefused
    annotations:
      summary: Agents of {{ .Labels.election }} refuse their config file, and may not start again.
    expr: count by (cluster, election) (tenure_config_valid == 0)
    for: 5m
    labels:
      severity: warning
  - alert: TenureAgentBlind
    annotations:
      summary: Agents of {{ .Labels.election }} cannot see whether their app runs.
    expr: count by (cluster, election) (tenure_blind == 1)
    for: 10m
    labels:
      severity: warning
  - alert: TenureLockHeldLong
    annotations:
      summary: A lock of {{ .Labels.election }} has been held unusually long.
    expr: max by (cluster, election) (tenure_lock_oldest_age_seconds) > 3600
    for: 0s
    labels:
      severity: warning
  - alert: TenureShardsUnowned
    annotations:
      summary: Shards of the set {{ .Labels.set }} of {{ .Labels.election }} have no owner.
    expr: |-
      min by (cluster, election, set) (
        tenure_shards_unowned unless ignoring (set) tenure_standby == 1
      ) > 0
    for: 2m
    labels:
      severity: critical
  - alert: TenureShardCountRefused
    annotations:
      summary: Pods of {{ .Labels.election }} disagree on the count of the set {{ .Labels.set }}, so some are idle.
    expr: count by (cluster, election, set) (tenure_shard_count_refused == 1)
    for: 30m
    labels:
      severity: warning
