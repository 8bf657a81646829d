{{- /*
The alerts, written once. Each query returns a positive number exactly when it should fire, so that
Grafana needs one condition for all. None has a dollar sign, which Grafana's provisioning may take
for a variable.
*/}}
{{- define "tenure.v1.alerts" }}
{{- $monitoring := .values.monitoring }}
{{- $limit := $monitoring.thresholds }}
{{- $own := printf "election=%s" (quote .election) }}
{{- $only := ternary "" (printf "{%s}" $own) $monitoring.allElections }}
{{- $unplanned := printf "tenure_leader_changes_total{kind=\"unplanned\"%s}" (ternary "" (print ", " $own) $monitoring.allElections) }}
{{- $unknown := printf "tenure_job_last_outcome{outcome=\"unknown\"%s}" (ternary "" (print ", " $own) $monitoring.allElections) }}
{{- /* A pod that is cut off has old news of jobs. This keeps the series of the others. */}}
{{- $fresh := printf "and ignoring (job_name, outcome) tenure_redis_up%s == 1" $only }}
{{- $election := "{{ .Labels.election }}" }}
{{- $job := "{{ .Labels.job_name }}" }}
alerts:
  # Every agent exports the group's count. One that has not reached Redis yet does not know it.
  - alert: TenureLeaseFlapping
    expr: |-
      max by (cluster, election) ({{ $unplanned }})
      - min_over_time((
          max by (cluster, election) ({{ $unplanned }} and ignoring (kind) tenure_redis_up{{ $only }} == 1)
        )[{{ $limit.flappingWindow }}:10s])
      >= {{ int $limit.flappingChanges }}
    for: 0s
    severity: warning
    summary: The lease of {{ $election }} keeps changing hands unplanned.
  - alert: TenureNoLeader
    expr: |-
      count by (cluster, election) (max by (cluster, election) (tenure_leader{{ $only }}) == 0)
    for: {{ $limit.noLeaderFor }}
    severity: critical
    summary: Nobody leads {{ $election }}.
  # Scrapes on both sides of a handover show two leaders, but not two that each led for a minute.
  - alert: TenureMultipleLeaders
    expr: |-
      count by (cluster, election) (
        count by (cluster, election, instance) (
          tenure_leader{{ $only }} == 1
          and tenure_leader{{ $only }} offset 1m == 1
          and min_over_time(tenure_leader{{ $only }}[1m]) == 1
        )
      ) > 1
    for: 1m
    severity: critical
    summary: More than one pod leads {{ $election }}.
  - alert: TenureRedisUnreachable
    expr: |-
      count by (cluster, election) (max_over_time(tenure_redis_up{{ $only }}[1m]) == 0 and tenure_redis_up{{ $only }})
    for: {{ $limit.redisUnreachableFor }}
    severity: warning
    summary: Agents of {{ $election }} cannot use Redis.
  - alert: TenureRenewalsLate
    expr: |-
      sum by (cluster, election) (increase(tenure_late_renewals_total{{ $only }}[10m])) >= {{ int $limit.lateRenewals }}
    for: 0s
    severity: warning
    summary: The leader of {{ $election }} renews close to its deadline.
  # Old news counts only when every pod is cut off, as then no job runs.
  - alert: TenureJobOverdue
    expr: |-
      (
        min by (cluster, election, job_name) (tenure_job_overdue_seconds{{ $only }} {{ $fresh }})
        or min by (cluster, election, job_name) (tenure_job_overdue_seconds{{ $only }})
      ) > {{ int $limit.jobOverdueSeconds }}
    for: 0s
    severity: critical
    summary: The job {{ $job }} of {{ $election }} has not run on time.
  # A paused job has no next success to clear this, and an unknown run has its own alert.
  - alert: TenureJobFailing
    expr: |-
      max by (cluster, election, job_name) (
        tenure_job_failing{{ $only }} {{ $fresh }}
        unless tenure_job_paused{{ $only }} == 1
        unless ignoring (outcome) {{ $unknown }} == 1
      ) > 0
    for: 2m
    severity: warning
    summary: The last run of the job {{ $job }} of {{ $election }} did not succeed.
  - alert: TenureJobRunUnknown
    expr: |-
      max by (cluster, election, job_name) ({{ $unknown }} {{ $fresh }}) > 0
    for: 2m
    severity: warning
    summary: The pod that runs the job {{ $job }} of {{ $election }} has gone silent.
  - alert: TenureJobPausedLong
    expr: |-
      max by (cluster, election, job_name) (tenure_job_paused_seconds{{ $only }} {{ $fresh }}) > {{ int $limit.jobPausedSeconds }}
    for: 0s
    severity: warning
    summary: The job {{ $job }} of {{ $election }} is still paused.
  - alert: TenureJobsRefused
    expr: |-
      max by (cluster, election) (tenure_jobs_refused{{ $only }}) > 0
    for: 5m
    severity: warning
    summary: There is no room for some jobs of {{ $election }}, so they do not run.
  - alert: TenureClockOutOfStep
    expr: |-
      count by (cluster, election) (tenure_clock_out_of_step{{ $only }} == 1)
    for: 5m
    severity: warning
    summary: Pods of {{ $election }} run no jobs, as their clocks are wrong.
  - alert: TenureLockHeldLong
    expr: |-
      max by (cluster, election) (tenure_lock_oldest_age_seconds{{ $only }}) > {{ int $limit.lockHeldSeconds }}
    for: 0s
    severity: warning
    summary: A lock of {{ $election }} has been held unusually long.
{{- end }}
