# promtool unit tests. Each alert fires once and stays quiet once, at least.
rule_files: [../../manifests/monitoring/rules.yaml]
evaluation_interval: 30s
tests:
  - name: leaders that die before they are scraped, across a Redis restart
    interval: 30s
    input_series:
      - {series: 'tenure_leader_changes_total{election="e",instance="a",kind="unplanned"}', values: 7x4 8 8 8 8 10x40}
      - {series: 'tenure_redis_up{election="e",instance="a"}', values: 1x5 0 0 1x45}
    alert_rule_test:
      - {eval_time: 4m, alertname: TenureLeaseFlapping}
      - eval_time: 5m
        alertname: TenureLeaseFlapping
        exp_alerts:
          - exp_labels: {election: e, severity: warning}
            exp_annotations: {summary: The lease of e keeps changing hands unplanned.}
      - {eval_time: 16m, alertname: TenureLeaseFlapping}

  - name: a rollout, and a lone new pod that learns an old count
    interval: 30s
    input_series:
      - {series: 'tenure_leader_changes_total{election="e",instance="a",kind="planned"}', values: 0+5x4 stale}
      - {series: 'tenure_leader_changes_total{election="e",instance="a",kind="unplanned"}', values: 50x4 stale}
      - {series: 'tenure_redis_up{election="e",instance="a"}', values: 1x4 stale}
      - {series: 'tenure_leader_changes_total{election="e",instance="b",kind="unplanned"}', values: _x6 0 50x9}
      - {series: 'tenure_redis_up{election="e",instance="b"}', values: _x6 0 1x9}
    alert_rule_test:
      - {eval_time: 2m, alertname: TenureLeaseFlapping}
      - {eval_time: 5m, alertname: TenureLeaseFlapping}

  - name: a brief gap, then a lasting one
    interval: 30s
    input_series:
      - {series: 'tenure_leader{election="e",instance="a"}', values: 1 0 0 1 1 0x9}
      - {series: 'tenure_redis_up{election="e",instance="a"}', values: 1 0 0 1 1 0x9}
    alert_rule_test:
      - {eval_time: 1m, alertname: TenureNoLeader}
      - {eval_time: 3m, alertname: TenureRedisUnreachable}
      - eval_time: 4m
        alertname: TenureNoLeader
        exp_alerts:
          - exp_labels: {election: e, severity: critical}
            exp_annotations: {summary: Nobody leads e.}
      - eval_time: 6m
        alertname: TenureRedisUnreachable
        exp_alerts:
          - exp_labels: {election: e, severity: warning}
            exp_annotations: {summary: Agents of e cannot use Redis.}

  - name: every scrape straddles a handover, then two really lead
    interval: 30s
    input_series:
      - {series: 'tenure_leader{election="e",instance="a"}', values: 1 0 1 1 0 1 1 0 1x9}
      - {series: 'tenure_leader{election="e",instance="b"}', values: 1 1 0 1 1 0 1 1 1x9}
      - {series: 'tenure_leader{election="e",instance="c"}', values: 0 1 1 0 1 1 0 1 0x9}
    alert_rule_test:
      - {eval_time: 3m30s, alertname: TenureMultipleLeaders}
      - eval_time: 7m
        alertname: TenureMultipleLeaders
        exp_alerts:
          - exp_labels: {election: e, severity: critical}
            exp_annotations: {summary: More than one pod leads e.}

  - name: late renewals, a long lock, and jobs, while a cut-off pod has old news
    interval: 1m
    input_series:
      - {series: 'tenure_late_renewals_total{election="e",instance="a"}', values: 0x4 1x5 2+1x9}
      - {series: 'tenure_lock_oldest_age_seconds{election="e",instance="a"}', values: 3000+60x19}
      - {series: 'tenure_redis_up{election="e",instance="a"}', values: 1x19}
      - {series: 'tenure_job_overdue_seconds{election="e",instance="a",job_name="j"}', values: 0x8 0+60x10}
      - {series: 'tenure_job_failing{election="e",instance="a",job_name="j"}', values: 0x9 1x9}
      - {series: 'tenure_redis_up{election="e",instance="b"}', values: 0x19}
      - {series: 'tenure_job_overdue_seconds{election="e",instance="b",job_name="j"}', values: 0+60x19}
      - {series: 'tenure_job_failing{election="e",instance="b",job_name="j"}', values: 1x19}
    alert_rule_test:
      - {eval_time: 9m, alertname: TenureRenewalsLate}
      - {eval_time: 9m, alertname: TenureLockHeldLong}
      - {eval_time: 9m, alertname: TenureJobOverdue}
      - {eval_time: 9m, alertname: TenureJobFailing}
      - eval_time: 16m
        alertname: TenureRenewalsLate
        exp_alerts:
          - exp_labels: {election: e, severity: warning}
            exp_annotations: {summary: The leader of e renews close to its deadline.}
      - eval_time: 16m
        alertname: TenureLockHeldLong
        exp_alerts:
          - exp_labels: {election: e, severity: warning}
            exp_annotations: {summary: A lock of e has been held unusually long.}
      - eval_time: 16m
        alertname: TenureJobOverdue
        exp_alerts:
          - exp_labels: {election: e, job_name: j, severity: critical}
            exp_annotations: {summary: The job j of e has not run on time.}
      - eval_time: 16m
        alertname: TenureJobFailing
        exp_alerts:
          - exp_labels: {election: e, job_name: j, severity: warning}
            exp_annotations: {summary: The last run of the job j of e did not succeed.}

  - name: a failing job is paused and forgotten, beside a suspended one
    interval: 1m
    input_series:
      - {series: 'tenure_redis_up{election="e",instance="a"}', values: 1x19}
      - {series: 'tenure_job_failing{election="e",instance="a",job_name="j"}', values: 1x19}
      - {series: 'tenure_job_paused{election="e",instance="a",job_name="j"}', values: 1x19}
      - {series: 'tenure_job_paused_seconds{election="e",instance="a",job_name="j"}', values: 85800+60x19}
      - {series: 'tenure_job_paused{election="e",instance="a",job_name="suspended"}', values: 1x19}
      - {series: 'tenure_job_paused_seconds{election="e",instance="a",job_name="suspended"}', values: 0x19}
    alert_rule_test:
      - {eval_time: 9m, alertname: TenureJobFailing}
      - {eval_time: 9m, alertname: TenureJobPausedLong}
      - eval_time: 11m
        alertname: TenureJobPausedLong
        exp_alerts:
          - exp_labels: {election: e, job_name: j, severity: warning}
            exp_annotations: {summary: The job j of e is still paused.}

  - name: a job is resumed and does not run, while a cut-off pod still has it paused
    interval: 1m
    input_series:
      - {series: 'tenure_redis_up{election="e",instance="a"}', values: 1x19}
      - {series: 'tenure_job_paused_seconds{election="e",instance="a",job_name="j"}', values: 0x19}
      - {series: 'tenure_job_overdue_seconds{election="e",instance="a",job_name="j"}', values: 0+60x19}
      - {series: 'tenure_redis_up{election="e",instance="b"}', values: 0x19}
      - {series: 'tenure_job_paused_seconds{election="e",instance="b",job_name="j"}', values: 90000+60x19}
      - {series: 'tenure_job_overdue_seconds{election="e",instance="b",job_name="j"}', values: 0x19}
    alert_rule_test:
      - {eval_time: 6m, alertname: TenureJobPausedLong}
      - eval_time: 6m
        alertname: TenureJobOverdue
        exp_alerts:
          - exp_labels: {election: e, job_name: j, severity: critical}
            exp_annotations: {summary: The job j of e has not run on time.}

  - name: every pod is cut off, so nothing runs
    interval: 1m
    input_series:
      - {series: 'tenure_redis_up{election="e",instance="a"}', values: 0x9}
      - {series: 'tenure_job_overdue_seconds{election="e",instance="a",job_name="j"}', values: 0+60x9}
    alert_rule_test:
      - eval_time: 6m
        alertname: TenureJobOverdue
        exp_alerts:
          - exp_labels: {election: e, job_name: j, severity: critical}
            exp_annotations: {summary: The job j of e has not run on time.}

  - name: a run is unknown for a moment, then until it counts as interrupted
    interval: 1m
    input_series:
      - {series: 'tenure_redis_up{election="e",instance="a"}', values: 1x19}
      - {series: 'tenure_job_failing{election="e",instance="a",job_name="j"}', values: 0 1 0 0 0 1x14}
      - {series: 'tenure_job_paused{election="e",instance="a",job_name="j"}', values: 0x19}
      - {series: 'tenure_job_last_outcome{election="e",instance="a",job_name="j",outcome="unknown"}', values: 0 1 0 0 0 1x4 0x9}
      - {series: 'tenure_redis_up{election="e",instance="b"}', values: 0x19}
      - {series: 'tenure_job_last_outcome{election="e",instance="b",job_name="j",outcome="unknown"}', values: 1x19}
    alert_rule_test:
      - {eval_time: 3m, alertname: TenureJobRunUnknown}
      - eval_time: 8m
        alertname: TenureJobRunUnknown
        exp_alerts:
          - exp_labels: {election: e, job_name: j, severity: warning}
            exp_annotations: {summary: The pod that runs the job j of e has gone silent.}
      - {eval_time: 8m, alertname: TenureJobFailing}
      - {eval_time: 13m, alertname: TenureJobRunUnknown}
      - eval_time: 13m
        alertname: TenureJobFailing
        exp_alerts:
          - exp_labels: {election: e, job_name: j, severity: warning}
            exp_annotations: {summary: The last run of the job j of e did not succeed.}

  - name: one pod has a wrong clock and too many jobs, briefly and then for good
    interval: 1m
    input_series:
      - {series: 'tenure_clock_out_of_step{election="e",instance="a"}', values: 0 1 1 0 0 1x9}
      - {series: 'tenure_jobs_refused{election="e",instance="a"}', values: 0 3 3 0 0 3x9}
      - {series: 'tenure_clock_out_of_step{election="e",instance="b"}', values: 0x14}
      - {series: 'tenure_jobs_refused{election="e",instance="b"}', values: 0x14}
    alert_rule_test:
      - {eval_time: 2m, alertname: TenureClockOutOfStep}
      - {eval_time: 2m, alertname: TenureJobsRefused}
      - eval_time: 11m
        alertname: TenureClockOutOfStep
        exp_alerts:
          - exp_labels: {election: e, severity: warning}
            exp_annotations: {summary: "Pods of e run no jobs, as their clocks are wrong."}
      - eval_time: 11m
        alertname: TenureJobsRefused
        exp_alerts:
          - exp_labels: {election: e, severity: warning}
            exp_annotations: {summary: "There is no room for some jobs of e, so they do not run."}

  - name: a preview that is all standby, with a job that nobody runs, and that is then removed
    interval: 1m
    input_series:
      - {series: 'tenure_leader{election="e",instance="a"}', values: 0x9 stale}
      - {series: 'tenure_has_leader{election="e",instance="a"}', values: 0x9 stale}
      - {series: 'tenure_standby{election="e",instance="a"}', values: 1x9 stale}
      - {series: 'tenure_redis_up{election="e",instance="a"}', values: 1x9 stale}
      - {series: 'tenure_job_overdue_seconds{election="e",instance="a",job_name="j"}', values: 0+60x9 stale}
    alert_rule_test:
      - {eval_time: 9m, alertname: TenureNoLeader}
      - {eval_time: 9m, alertname: TenureJobOverdue}
      - {eval_time: 20m, alertname: TenureAgentsGone}

  - name: a standby namespace has a job of its own, and then the active one vanishes
    interval: 1m
    input_series:
      - {series: 'tenure_leader{election="e",namespace="blue"}', values: 1x9 stale}
      - {series: 'tenure_has_leader{election="e",namespace="blue"}', values: 1x9 stale}
      - {series: 'tenure_standby{election="e",namespace="blue"}', values: 0x9 stale}
      - {series: 'tenure_leader{election="e",namespace="green"}', values: 0x79}
      - {series: 'tenure_has_leader{election="e",namespace="green"}', values: 1x9 0x69}
      - {series: 'tenure_standby{election="e",namespace="green"}', values: 1x79}
      - {series: 'tenure_redis_up{election="e",namespace="green"}', values: 1x79}
      - {series: 'tenure_job_overdue_seconds{election="e",namespace="green",job_name="j"}', values: 0+60x79}
    alert_rule_test:
      - {eval_time: 9m, alertname: TenureNoLeader}
      - {eval_time: 9m, alertname: TenureJobOverdue}
      - eval_time: 12m
        alertname: TenureNoLeader
        exp_alerts:
          - exp_labels: {election: e, severity: critical}
            exp_annotations: {summary: Nobody leads e.}
      - eval_time: 68m
        alertname: TenureNoLeader
        exp_alerts:
          - exp_labels: {election: e, severity: critical}
            exp_annotations: {summary: Nobody leads e.}
      - {eval_time: 71m, alertname: TenureNoLeader}

  - name: a cluster with its own Prometheus goes on standby, and later the other cluster dies
    interval: 1m
    input_series:
      - {series: 'tenure_leader{election="e",instance="a"}', values: 1x4 0x14}
      - {series: 'tenure_has_leader{election="e",instance="a"}', values: 1x14 0x4}
      - {series: 'tenure_standby{election="e",instance="a"}', values: 0x4 1x14}
    alert_rule_test:
      - {eval_time: 14m, alertname: TenureNoLeader}
      - eval_time: 17m
        alertname: TenureNoLeader
        exp_alerts:
          - exp_labels: {election: e, severity: critical}
            exp_annotations: {summary: Nobody leads e.}

  - name: east and west share a Redis, while north and south have their own under the same name
    interval: 1m
    input_series:
      - {series: 'tenure_leader{election="e",cluster="east"}', values: 1x9}
      - {series: 'tenure_has_leader{election="e",cluster="east"}', values: 1x9}
      - {series: 'tenure_standby{election="e",cluster="east"}', values: 0x9}
      - {series: 'tenure_leader{election="e",cluster="west"}', values: 0x9}
      - {series: 'tenure_has_leader{election="e",cluster="west"}', values: 1x9}
      - {series: 'tenure_standby{election="e",cluster="west"}', values: 0x9}
      - {series: 'tenure_leader{election="e",cluster="north"}', values: 1x9}
      - {series: 'tenure_has_leader{election="e",cluster="north"}', values: 1x9}
      - {series: 'tenure_standby{election="e",cluster="north"}', values: 0x9}
      - {series: 'tenure_leader{election="e",cluster="south"}', values: 0x9}
      - {series: 'tenure_has_leader{election="e",cluster="south"}', values: 0x9}
      - {series: 'tenure_standby{election="e",cluster="south"}', values: 0x9}
    alert_rule_test:
      - {eval_time: 5m, alertname: TenureMultipleLeaders}
      - eval_time: 5m
        alertname: TenureNoLeader
        exp_alerts:
          - exp_labels: {cluster: south, election: e, severity: critical}
            exp_annotations: {summary: Nobody leads e.}

  - name: a working pod never manages to lead or to run its job, beside a standby
    interval: 1m
    input_series:
      - {series: 'tenure_leader{election="e",instance="a"}', values: 0x9}
      - {series: 'tenure_has_leader{election="e",instance="a"}', values: 0x9}
      - {series: 'tenure_standby{election="e",instance="a"}', values: 0x9}
      - {series: 'tenure_redis_up{election="e",instance="a"}', values: 1x9}
      - {series: 'tenure_job_overdue_seconds{election="e",instance="a",job_name="j"}', values: 0+60x9}
      - {series: 'tenure_leader{election="e",instance="b"}', values: 0x9}
      - {series: 'tenure_has_leader{election="e",instance="b"}', values: 0x9}
      - {series: 'tenure_standby{election="e",instance="b"}', values: 1x9}
      - {series: 'tenure_redis_up{election="e",instance="b"}', values: 1x9}
      - {series: 'tenure_job_overdue_seconds{election="e",instance="b",job_name="j"}', values: 0x9}
    alert_rule_test:
      - eval_time: 2m
        alertname: TenureNoLeader
        exp_alerts:
          - exp_labels: {election: e, severity: critical}
            exp_annotations: {summary: Nobody leads e.}
      - eval_time: 6m
        alertname: TenureJobOverdue
        exp_alerts:
          - exp_labels: {election: e, job_name: j, severity: critical}
            exp_annotations: {summary: The job j of e has not run on time.}

  - name: agents vanish for good, for a Recreate rollout, after going on standby, and with their Job
    interval: 1m
    input_series:
      - {series: 'tenure_leader{election="gone",pod="web"}', values: 1x4 stale}
      - {series: 'tenure_standby{election="gone",pod="web"}', values: 0x4 stale}
      - {series: 'tenure_leader{election="gone",pod="migration"}', values: 0x4 stale}
      - {series: 'kube_pod_owner{pod="migration",owner_kind="Job"}', values: 1x9 stale}
      - {series: 'tenure_leader{election="older",pod="older"}', values: 1x4 stale}
      - {series: 'tenure_leader{election="recreated",pod="old"}', values: 1x4 stale}
      - {series: 'tenure_leader{election="recreated",pod="new"}', values: _x8 1x69}
      - {series: 'tenure_leader{election="retired",pod="blue"}', values: 1 0x6 stale}
      - {series: 'tenure_standby{election="retired",pod="blue"}', values: 0 1x6 stale}
      - {series: 'tenure_leader{election="both",pod="active"}', values: 1x3 stale}
      - {series: 'tenure_standby{election="both",pod="active"}', values: 0x3 stale}
      - {series: 'tenure_leader{election="both",pod="spare"}', values: 0x4 stale}
      - {series: 'tenure_standby{election="both",pod="spare"}', values: 1x4 stale}
      - {series: 'tenure_leader{election="batch",pod="nightly"}', values: 1x4 stale}
      - {series: 'kube_pod_owner{pod="nightly",owner_kind="Job"}', values: _ 1x4 stale}
    alert_rule_test:
      - {eval_time: 7m, alertname: TenureAgentsGone}
      - eval_time: 11m
        alertname: TenureAgentsGone
        exp_alerts:
          - exp_labels: {election: both, severity: warning}
            exp_annotations: {summary: Every agent of both has gone.}
          - exp_labels: {election: gone, severity: warning}
            exp_annotations: {summary: Every agent of gone has gone.}
          - exp_labels: {election: older, severity: warning}
            exp_annotations: {summary: Every agent of older has gone.}
      - eval_time: 63m
        alertname: TenureAgentsGone
        exp_alerts:
          - exp_labels: {election: both, severity: warning}
            exp_annotations: {summary: Every agent of both has gone.}
          - exp_labels: {election: gone, severity: warning}
            exp_annotations: {summary: Every agent of gone has gone.}
          - exp_labels: {election: older, severity: warning}
            exp_annotations: {summary: Every agent of older has gone.}
      - {eval_time: 66m, alertname: TenureAgentsGone}

  - name: a paused job has an open run, which times out and later ends
    interval: 1m
    input_series:
      - {series: 'tenure_redis_up{election="e",instance="a"}', values: 1x19}
      - {series: 'tenure_job_paused{election="e",instance="a",job_name="j"}', values: 1x19}
      - {series: 'tenure_job_failing{election="e",instance="a",job_name="j"}', values: 1x19}
      - {series: 'tenure_job_running{election="e",instance="a",job_name="j"}', values: 1x9 0x9}
      - {series: 'tenure_job_last_outcome{election="e",instance="a",job_name="j",outcome="timed_out"}', values: 0x4 1x14}
    alert_rule_test:
      - {eval_time: 4m, alertname: TenureJobFailing}
      - eval_time: 8m
        alertname: TenureJobFailing
        exp_alerts:
          - exp_labels: {election: e, job_name: j, severity: warning}
            exp_annotations: {summary: The last run of the job j of e did not succeed.}
      - {eval_time: 13m, alertname: TenureJobFailing}

  - name: a wrong edit and a failed pod watch, briefly and then for good
    interval: 1m
    input_series:
      - {series: 'tenure_config_valid{election="e",instance="a"}', values: 1 0 0 1 1 0x14}
      - {series: 'tenure_blind{election="e",instance="a"}', values: 0 1 1 0 0 1x14}
      - {series: 'tenure_config_valid{election="e",instance="b"}', values: 1x19}
      - {series: 'tenure_blind{election="e",instance="b"}', values: 0x19}
    alert_rule_test:
      - {eval_time: 2m, alertname: TenureConfigRefused}
      - {eval_time: 2m, alertname: TenureAgentBlind}
      - eval_time: 11m
        alertname: TenureConfigRefused
        exp_alerts:
          - exp_labels: {election: e, severity: warning}
            exp_annotations: {summary: "Agents of e refuse their config file, and may not start again."}
      - eval_time: 16m
        alertname: TenureAgentBlind
        exp_alerts:
          - exp_labels: {election: e, severity: warning}
            exp_annotations: {summary: Agents of e cannot see whether their app runs.}

  - name: shards that move, a pod that is cut off, a preview, and then no app that asks
    interval: 1m
    input_series:
      - {series: 'tenure_shards_unowned{election="e",instance="a",set="s"}', values: 0 4 0 0 0 0 16x10}
      - {series: 'tenure_shards_unowned{election="e",instance="b",set="s"}', values: 16x16}
      - {series: 'tenure_shards_unowned{election="preview",instance="c",set="s"}', values: 16x16}
      - {series: 'tenure_standby{election="preview",instance="c"}', values: 1x16}
    alert_rule_test:
      - {eval_time: 5m, alertname: TenureShardsUnowned}
      - eval_time: 9m
        alertname: TenureShardsUnowned
        exp_alerts:
          - exp_labels: {election: e, set: s, severity: critical}
            exp_annotations: {summary: Shards of the set s of e have no owner.}

  - name: a rollout that changes the count, and one that sticks
    interval: 5m
    input_series:
      - {series: 'tenure_shard_count_refused{election="e",instance="a",set="s"}', values: 0 1 1 1 0 1x9}
    alert_rule_test:
      - {eval_time: 15m, alertname: TenureShardCountRefused}
      - eval_time: 1h
        alertname: TenureShardCountRefused
        exp_alerts:
          - exp_labels: {election: e, set: s, severity: warning}
            exp_annotations: {summary: "Pods of e disagree on the count of the set s, so some are idle."}
