# Written by `make manifests` from charts/tenure.
apiVersion: 1
groups:
- folder: tenure
  interval: 30s
  name: tenure
  orgId: 1
  rules:
  - annotations:
      runbook_url: docs/runbook.md#tenureleaseflapping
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
      runbook_url: docs/runbook.md#tenurenoleader
      summary: Nobody leads {{ .Labels.election }}.
    condition: B
    data:
    - datasourceUid: prometheus
      model:
        expr: count by (cluster, election) (max by (cluster, election) (tenure_leader)
          == 0)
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
      runbook_url: docs/runbook.md#tenuremultipleleaders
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
      runbook_url: docs/runbook.md#tenureredisunreachable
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
      runbook_url: docs/runbook.md#tenurerenewalslate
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
      runbook_url: docs/runbook.md#tenurejoboverdue
      summary: The job {{ .Labels.job_name }} of {{ .Labels.election }} has not run
        on time.
    condition: B
    data:
    - datasourceUid: prometheus
      model:
        expr: |-
          (
            min by (cluster, election, job_name) (tenure_job_overdue_seconds and ignoring (job_name, outcome) tenure_redis_up == 1)
            or min by (cluster, election, job_name) (tenure_job_overdue_seconds)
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
      runbook_url: docs/runbook.md#tenurejobfailing
      summary: The last run of the job {{ .Labels.job_name }} of {{ .Labels.election
        }} did not succeed.
    condition: B
    data:
    - datasourceUid: prometheus
      model:
        expr: |-
          max by (cluster, election, job_name) (
            tenure_job_failing and ignoring (job_name, outcome) tenure_redis_up == 1
            unless tenure_job_paused == 1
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
      runbook_url: docs/runbook.md#tenurejobrununknown
      summary: The pod that runs the job {{ .Labels.job_name }} of {{ .Labels.election
        }} has gone silent.
    condition: B
    data:
    - datasourceUid: prometheus
      model:
        expr: max by (cluster, election, job_name) (tenure_job_last_outcome{outcome="unknown"}
          and ignoring (job_name, outcome) tenure_redis_up == 1) > 0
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
      runbook_url: docs/runbook.md#tenurejobpausedlong
      summary: The job {{ .Labels.job_name }} of {{ .Labels.election }} is still paused.
    condition: B
    data:
    - datasourceUid: prometheus
      model:
        expr: max by (cluster, election, job_name) (tenure_job_paused_seconds and
          ignoring (job_name, outcome) tenure_redis_up == 1) > 86400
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
      runbook_url: docs/runbook.md#tenurejobsrefused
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
      runbook_url: docs/runbook.md#tenureclockoutofstep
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
      runbook_url: docs/runbook.md#tenurelockheldlong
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
