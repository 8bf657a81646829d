# Written by `make manifests` from charts/tenure.
groups:
- name: tenure
  rules:
  - alert: TenureLeaseFlapping
    annotations:
      runbook_url: docs/runbook.md#tenureleaseflapping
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
      runbook_url: docs/runbook.md#tenurenoleader
      summary: Nobody leads {{ .Labels.election }}.
    expr: count by (cluster, election) (max by (cluster, election) (tenure_leader) == 0)
    for: 1m
    labels:
      severity: critical
  - alert: TenureMultipleLeaders
    annotations:
      runbook_url: docs/runbook.md#tenuremultipleleaders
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
      runbook_url: docs/runbook.md#tenureredisunreachable
      summary: Agents of {{ .Labels.election }} cannot use Redis.
    expr: count by (cluster, election) (max_over_time(tenure_redis_up[1m]) == 0 and tenure_redis_up)
    for: 2m
    labels:
      severity: warning
  - alert: TenureRenewalsLate
    annotations:
      runbook_url: docs/runbook.md#tenurerenewalslate
      summary: The leader of {{ .Labels.election }} renews close to its deadline.
    expr: sum by (cluster, election) (increase(tenure_late_renewals_total[10m])) >= 3
    for: 0s
    labels:
      severity: warning
  - alert: TenureJobOverdue
    annotations:
      runbook_url: docs/runbook.md#tenurejoboverdue
      summary: The job {{ .Labels.job_name }} of {{ .Labels.election }} has not run on time.
    expr: |-
      (
        min by (cluster, election, job_name) (tenure_job_overdue_seconds and ignoring (job_name, outcome) tenure_redis_up == 1)
        or min by (cluster, election, job_name) (tenure_job_overdue_seconds)
      ) > 300
    for: 0s
    labels:
      severity: critical
  - alert: TenureJobFailing
    annotations:
      runbook_url: docs/runbook.md#tenurejobfailing
      summary: The last run of the job {{ .Labels.job_name }} of {{ .Labels.election }} did not succeed.
    expr: |-
      max by (cluster, election, job_name) (
        tenure_job_failing and ignoring (job_name, outcome) tenure_redis_up == 1
        unless tenure_job_paused == 1
        unless ignoring (outcome) tenure_job_last_outcome{outcome="unknown"} == 1
      ) > 0
    for: 2m
    labels:
      severity: warning
  - alert: TenureJobRunUnknown
    annotations:
      runbook_url: docs/runbook.md#tenurejobrununknown
      summary: The pod that runs the job {{ .Labels.job_name }} of {{ .Labels.election }} has gone silent.
    expr: max by (cluster, election, job_name) (tenure_job_last_outcome{outcome="unknown"} and ignoring (job_name, outcome) tenure_redis_up == 1) > 0
    for: 2m
    labels:
      severity: warning
  - alert: TenureJobPausedLong
    annotations:
      runbook_url: docs/runbook.md#tenurejobpausedlong
      summary: The job {{ .Labels.job_name }} of {{ .Labels.election }} is still paused.
    expr: max by (cluster, election, job_name) (tenure_job_paused_seconds and ignoring (job_name, outcome) tenure_redis_up == 1) > 86400
    for: 0s
    labels:
      severity: warning
  - alert: TenureJobsRefused
    annotations:
      runbook_url: docs/runbook.md#tenurejobsrefused
      summary: There is no room for some jobs of {{ .Labels.election }}, so they do not run.
    expr: max by (cluster, election) (tenure_jobs_refused) > 0
    for: 5m
    labels:
      severity: warning
  - alert: TenureClockOutOfStep
    annotations:
      runbook_url: docs/runbook.md#tenureclockoutofstep
      summary: Pods of {{ .Labels.election }} run no jobs, as their clocks are wrong.
    expr: count by (cluster, election) (tenure_clock_out_of_step == 1)
    for: 5m
    labels:
      severity: warning
  - alert: TenureLockHeldLong
    annotations:
      runbook_url: docs/runbook.md#tenurelockheldlong
      summary: A lock of {{ .Labels.election }} has been held unusually long.
    expr: max by (cluster, election) (tenure_lock_oldest_age_seconds) > 3600
    for: 0s
    labels:
      severity: warning
