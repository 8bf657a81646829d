# Written by `make manifests` from charts/tenure.
apiVersion: 1
groups:
- folder: tenure
  interval: 30s
  name: tenure
  orgId: 1
  rules:
  - annotations:
      summary: The lease of {{ .Labels.election }} keeps changing hands unplanned.
    condition: B
    data:
    - datasourceUid: prometheus
      model:
        expr: |-
          max by (cluster, election) (tenure_leader_changes_total{kind="unplanned"})
          - min_over_time((
              max by (cluster, election) (tenure_leader_changes_total{kind="unplanned"} and ignoring (kind) tenure_redis_up == 1)
            )[10m:10s])
          >= 3
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        refId: B
        type: threshold
      refId: B
    execErrState: Error
    for: 0s
    labels:
      severity: warning
    noDataState: OK
    title: TenureLeaseFlapping
    uid: tenure-c2be7dc8142fac7c1e1217a8
  - annotations:
      summary: Nobody leads {{ .Labels.election }}.
    condition: B
    data:
    - datasourceUid: prometheus
      model:
        expr: |-
          count by (cluster, election) (
            max by (cluster, election) (tenure_has_leader or tenure_leader) == 0
          )
          and on (cluster, election) (
            (tenure_leader unless tenure_standby == 1)
            or max_over_time(tenure_has_leader[1h]) == 1
          )
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        refId: B
        type: threshold
      refId: B
    execErrState: Error
    for: 1m
    labels:
      severity: critical
    noDataState: OK
    title: TenureNoLeader
    uid: tenure-7a9807229ba0a6c31f496283
  - annotations:
      summary: Every agent of {{ .Labels.election }} has gone.
    condition: B
    data:
    - datasourceUid: prometheus
      model:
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
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        refId: B
        type: threshold
      refId: B
    execErrState: Error
    for: 5m
    labels:
      severity: warning
    noDataState: OK
    title: TenureAgentsGone
    uid: tenure-033f0aeb208ff647c0fdab19
  - annotations:
      summary: More than one pod leads {{ .Labels.election }}.
    condition: B
    data:
    - datasourceUid: prometheus
      model:
        expr: |-
          count by (cluster, election) (
            count by (cluster, election, instance) (
              tenure_leader == 1
              and tenure_leader offset 1m == 1
              and min_over_time(tenure_leader[1m]) == 1
            )
          ) > 1
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        refId: B
        type: threshold
      refId: B
    execErrState: Error
    for: 1m
    labels:
      severity: critical
    noDataState: OK
    title: TenureMultipleLeaders
    uid: tenure-3f7d5e51a50a0944997d0585
  - annotations:
      summary: Agents of {{ .Labels.election }} cannot use Redis.
    condition: B
    data:
    - datasourceUid: prometheus
      model:
        expr: count by (cluster, election) (max_over_time(tenure_redis_up[1m]) ==
          0 and tenure_redis_up)
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        refId: B
        type: threshold
      refId: B
    execErrState: Error
    for: 2m
    labels:
      severity: warning
    noDataState: OK
    title: TenureRedisUnreachable
    uid: tenure-4f87d7527658367c643c932d
  - annotations:
      summary: The leader of {{ .Labels.election }} renews close to its deadline.
    condition: B
    data:
    - datasourceUid: prometheus
      model:
        expr: sum by (cluster, election) (increase(tenure_late_renewals_total[10m]))
          >= 3
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        refId: B
        type: threshold
      refId: B
    execErrState: Error
    for: 0s
    labels:
      severity: warning
    noDataState: OK
    title: TenureRenewalsLate
    uid: tenure-8bd56b0475a8e357554f3d4f
  - annotations:
      summary: The job {{ .Labels.job_name }} of {{ .Labels.election }} has not run
        on time.
    condition: B
    data:
    - datasourceUid: prometheus
      model:
        expr: |-
          (
            min by (cluster, election, job_name) (tenure_job_overdue_seconds and ignoring (job_name, outcome) tenure_redis_up == 1 unless ignoring (job_name, outcome) tenure_standby == 1)
            or min by (cluster, election, job_name) (tenure_job_overdue_seconds unless ignoring (job_name, outcome) tenure_standby == 1)
          ) > 300
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        refId: B
        type: threshold
      refId: B
    execErrState: Error
    for: 0s
    labels:
      severity: critical
    noDataState: OK
    title: TenureJobOverdue
    uid: tenure-016effe198d651995efad35f
  - annotations:
      summary: The last run of the job {{ .Labels.job_name }} of {{ .Labels.election
        }} did not succeed.
    condition: B
    data:
    - datasourceUid: prometheus
      model:
        expr: |-
          max by (cluster, election, job_name) (
            tenure_job_failing and ignoring (job_name, outcome) tenure_redis_up == 1 unless ignoring (job_name, outcome) tenure_standby == 1
            unless (
              tenure_job_paused == 1
              unless (tenure_job_running == 1 and ignoring (outcome) tenure_job_last_outcome{outcome="timed_out"} == 1)
            )
            unless ignoring (outcome) tenure_job_last_outcome{outcome="unknown"} == 1
          ) > 0
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        refId: B
        type: threshold
      refId: B
    execErrState: Error
    for: 2m
    labels:
      severity: warning
    noDataState: OK
    title: TenureJobFailing
    uid: tenure-2e3ee6b1f8ecaabea43b0202
  - annotations:
      summary: The pod that runs the job {{ .Labels.job_name }} of {{ .Labels.election
        }} has gone silent.
    condition: B
    data:
    - datasourceUid: prometheus
      model:
        expr: max by (cluster, election, job_name) (tenure_job_last_outcome{outcome="unknown"}
          and ignoring (job_name, outcome) tenure_redis_up == 1 unless ignoring (job_name,
          outcome) tenure_standby == 1) > 0
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        refId: B
        type: threshold
      refId: B
    execErrState: Error
    for: 2m
    labels:
      severity: warning
    noDataState: OK
    title: TenureJobRunUnknown
    uid: tenure-03013fd08297b544b9f2c8f8
  - annotations:
      summary: The job {{ .Labels.job_name }} of {{ .Labels.election }} is still paused.
    condition: B
    data:
    - datasourceUid: prometheus
      model:
        expr: max by (cluster, election, job_name) (tenure_job_paused_seconds and
          ignoring (job_name, outcome) tenure_redis_up == 1 unless ignoring (job_name,
          outcome) tenure_standby == 1) > 86400
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        refId: B
        type: threshold
      refId: B
    execErrState: Error
    for: 0s
    labels:
      severity: warning
    noDataState: OK
    title: TenureJobPausedLong
    uid: tenure-8c64287fdd61b125b36364ea
  - annotations:
      summary: There is no room for some jobs of {{ .Labels.election }}, so they do
        not run.
    condition: B
    data:
    - datasourceUid: prometheus
      model:
        expr: max by (cluster, election) (tenure_jobs_refused) > 0
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        refId: B
        type: threshold
      refId: B
    execErrState: Error
    for: 5m
    labels:
      severity: warning
    noDataState: OK
    title: TenureJobsRefused
    uid: tenure-de9de28ab78464e27a5ec45a
  - annotations:
      summary: Pods of {{ .Labels.election }} run no jobs, as their clocks are wrong.
    condition: B
    data:
    - datasourceUid: prometheus
      model:
        expr: count by (cluster, election) (tenure_clock_out_of_step == 1)
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        refId: B
        type: threshold
      refId: B
    execErrState: Error
    for: 5m
    labels:
      severity: warning
    noDataState: OK
    title: TenureClockOutOfStep
    uid: tenure-3cb50c85bd15180783225b6f
  - annotations:
      summary: Agents of {{ .Labels.election }} refuse their config file, and may
        not start again.
    condition: B
    data:
    - datasourceUid: prometheus
      model:
        expr: count by (cluster, election) (tenure_config_valid == 0)
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        refId: B
        type: threshold
      refId: B
    execErrState: Error
    for: 5m
    labels:
      severity: warning
    noDataState: OK
    title: TenureConfigRefused
    uid: tenure-e1aebffe9fc286cafbcaf112
  - annotations:
      summary: Agents of {{ .Labels.election }} cannot see whether their app runs.
    condition: B
    data:
    - datasourceUid: prometheus
      model:
        expr: count by (cluster, election) (tenure_blind == 1)
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        refId: B
        type: threshold
      refId: B
    execErrState: Error
    for: 10m
    labels:
      severity: warning
    noDataState: OK
    title: TenureAgentBlind
    uid: tenure-d250d8dc3284edc3bdcba306
  - annotations:
      summary: A lock of {{ .Labels.election }} has been held unusually long.
    condition: B
    data:
    - datasourceUid: prometheus
      model:
        expr: max by (cluster, election) (tenure_lock_oldest_age_seconds) > 3600
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        refId: B
        type: threshold
      refId: B
    execErrState: Error
    for: 0s
    labels:
      severity: warning
    noDataState: OK
    title: TenureLockHeldLong
    uid: tenure-a5b4f7d220812e4c88e4d166
  - annotations:
      summary: Shards of the set {{ .Labels.set }} of {{ .Labels.election }} have
        no owner.
    condition: B
    data:
    - datasourceUid: prometheus
      model:
        expr: |-
          min by (cluster, election, set) (
            tenure_shards_unowned unless ignoring (set) tenure_standby == 1
          ) > 0
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        refId: B
        type: threshold
      refId: B
    execErrState: Error
    for: 2m
    labels:
      severity: critical
    noDataState: OK
    title: TenureShardsUnowned
    uid: tenure-5429d7541b159bc66ebade57
  - annotations:
      summary: Pods of {{ .Labels.election }} disagree on the count of the set {{
        .Labels.set }}, so some are idle.
    condition: B
    data:
    - datasourceUid: prometheus
      model:
        expr: count by (cluster, election, set) (tenure_shard_count_refused == 1)
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        refId: B
        type: threshold
      refId: B
    execErrState: Error
    for: 30m
    labels:
      severity: warning
    noDataState: OK
    title: TenureShardCountRefused
    uid: tenure-6633325000b111bbf66dd947
