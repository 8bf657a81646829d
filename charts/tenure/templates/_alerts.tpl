{{- /*
The alerts, written once. Each query returns a positive number exactly when it should fire, so that
Grafana needs one condition for all. None has a dollar sign, which Grafana's provisioning may take
for a variable.

Clusters stay apart, since one name on two Redis servers is two elections. Where they do share one,
each cluster's agents report the whole group's leader and jobs.
*/}}
{{- define "tenure.v1.alerts" }}
{{- $monitoring := .values.monitoring }}
{{- $limit := $monitoring.thresholds }}
{{- $own := printf "election=%s" (quote .election) }}
{{- $only := ternary "" (printf "{%s}" $own) $monitoring.allElections }}
{{- $unplanned := printf "tenure_leader_changes_total{kind=\"unplanned\"%s}" (ternary "" (print ", " $own) $monitoring.allElections) }}
{{- $unknown := printf "tenure_job_last_outcome{outcome=\"unknown\"%s}" (ternary "" (print ", " $own) $monitoring.allElections) }}
{{- $timedOut := replace "outcome=\"unknown\"" "outcome=\"timed_out\"" $unknown }}
{{- /* A standby may have jobs that no working pod has, and so nobody should run. */}}
{{- $working := printf "unless ignoring (job_name, outcome) tenure_standby%s == 1" $only }}
{{- /* A pod that is cut off has old news of jobs. This keeps the series of the others. */}}
{{- $fresh := printf "and ignoring (job_name, outcome) tenure_redis_up%s == 1 %s" $only $working }}
{{- /* How long a leader or the agents are missed, before they count as removed on purpose. */}}
{{- $missed := "1h" }}
{{- $election := "{{ .Labels.election }}" }}
{{- $job := "{{ .Labels.job_name }}" }}
{{- $set := "{{ .Labels.set }}" }}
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
  # Standbys alone need no leader, unless they have just lost one. Older agents tell only whether they lead.
  - alert: TenureNoLeader
    expr: |-
      count by (cluster, election) (
        max by (cluster, election) (tenure_has_leader{{ $only }} or tenure_leader{{ $only }}) == 0
      )
      and on (cluster, election) (
        (tenure_leader{{ $only }} unless tenure_standby{{ $only }} == 1)
        or max_over_time(tenure_has_leader{{ $only }}[{{ $missed }}]) == 1
      )
    for: {{ $limit.noLeaderFor }}
    severity: critical
    summary: Nobody leads {{ $election }}.
  {{- /* The pods of a Job are meant to end. */}}
  {{- if or $monitoring.allElections (not (has .workload.kind (list "Job" "CronJob"))) }}
  # There is none now. In the last minutes that there were any, not all were on standby.
  - alert: TenureAgentsGone
    expr: |-
      count by (cluster, election) (
        last_over_time((
          min by (cluster, election) (min_over_time(tenure_standby{{ $only }}[5m]) or 0 * tenure_leader{{ $only }})
          and on (cluster, election) tenure_leader{{ $only }}
        )[{{ $missed }}:30s]) == 0
      )
      unless on (cluster, election) tenure_leader{{ $only }}
      {{- if $monitoring.allElections }}
      and on (cluster, election) (
        last_over_time(tenure_leader[{{ $missed }}])
        unless on (cluster, namespace, pod) last_over_time(kube_pod_owner{owner_kind="Job"}[{{ $missed }}])
      )
      {{- end }}
    for: 5m
    {{- /* A release's own rule goes with it. A shared one also sees every uninstall. */}}
    severity: {{ ternary "warning" "critical" $monitoring.allElections }}
    summary: Every agent of {{ $election }} has gone.
  {{- end }}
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
        or min by (cluster, election, job_name) (tenure_job_overdue_seconds{{ $only }} {{ $working }})
      ) > {{ int $limit.jobOverdueSeconds }}
    for: 0s
    severity: critical
    summary: The job {{ $job }} of {{ $election }} has not run on time.
  # A paused job has no next success to clear this, so only a run that hangs on counts.
  # An unknown run has its own alert.
  - alert: TenureJobFailing
    expr: |-
      max by (cluster, election, job_name) (
        tenure_job_failing{{ $only }} {{ $fresh }}
        unless (
          tenure_job_paused{{ $only }} == 1
          unless (tenure_job_running{{ $only }} == 1 and ignoring (outcome) {{ $timedOut }} == 1)
        )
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
  - alert: TenureConfigRefused
    expr: |-
      count by (cluster, election) (tenure_config_valid{{ $only }} == 0)
    for: 5m
    severity: warning
    summary: Agents of {{ $election }} refuse their config file, and may not start again.
  - alert: TenureAgentBlind
    expr: |-
      count by (cluster, election) (tenure_blind{{ $only }} == 1)
    for: 10m
    severity: warning
    summary: Agents of {{ $election }} cannot see whether their app runs.
  - alert: TenureLockHeldLong
    expr: |-
      max by (cluster, election) (tenure_lock_oldest_age_seconds{{ $only }}) > {{ int $limit.lockHeldSeconds }}
    for: 0s
    severity: warning
    summary: A lock of {{ $election }} has been held unusually long.
  # Each agent reports the whole group. One that is cut off knows of no owner, so the lowest figure counts.
  - alert: TenureShardsUnowned
    expr: |-
      min by (cluster, election, set) (
        tenure_shards_unowned{{ $only }} unless ignoring (set) tenure_standby{{ $only }} == 1
      ) > 0
    for: {{ $limit.shardsUnownedFor }}
    severity: critical
    summary: Shards of the set {{ $set }} of {{ $election }} have no owner.
  - alert: TenureShardCountRefused
    expr: |-
      count by (cluster, election, set) (tenure_shard_count_refused{{ $only }} == 1)
    for: 30m
    severity: warning
    summary: Pods of {{ $election }} disagree on the count of the set {{ $set }}, so some are idle.
{{- end }}
