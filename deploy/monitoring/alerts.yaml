# Prometheus alert rules. They expect the scrape job to be called "tidepool".
groups:
  - name: tidepool
    rules:
      - alert: TidepoolDown
        expr: max(up{job="tidepool"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No Tidepool server answers.
      - alert: TidepoolRefusesClaims
        expr: sum by (environment) (increase(tidepool_claims_refused_total[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Learners get no runner in environment {{ $labels.environment }}.
          description: "`tidepool env show {{ $labels.environment }}` gives the reason."
      - alert: TidepoolBackendUnreachable
        expr: >-
          sum(rate(tidepool_backend_call_seconds_count{outcome="unreachable"}[2m]))
          / sum(rate(tidepool_backend_call_seconds_count[2m])) > 0.5
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Most calls to the backend fail.
          description: Leases are kept, but no runner is made or leased. /api/v1/ready gives the reason.
      - alert: TidepoolPoolEmpty
        expr: tidepool_pool_available == 0 and tidepool_pool_target > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The pool of environment {{ $labels.environment }} stays empty.
          description: "`tidepool env show {{ $labels.environment }}` gives the reason."
      - alert: TidepoolClaimsWait
        expr: >-
          histogram_quantile(0.95, sum by (environment, le)
          (rate(tidepool_claim_wait_seconds_bucket{outcome="leased"}[5m]))) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Claims in environment {{ $labels.environment }} wait for more than 5 s.
          description: Raise its prewarmingPoolSize or maxPoolSize, or add capacity.
      - alert: TidepoolRunnersDoNotBoot
        expr: sum by (environment) (increase(tidepool_boot_failures_total[10m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Runners of environment {{ $labels.environment }} fail to boot.
      - alert: TidepoolQueueStuck
        expr: tidepool_queue_age_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A graded run of environment {{ $labels.environment }} has waited for more than 10 minutes.
          description: The queue is paused, or has too few runners or workers (TIDEPOOL_RUNS_AT_ONCE).
      - alert: TidepoolQueueStalled
        expr: tidepool_queue_stalled == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Grading is paused and new runs are refused, since results cannot be kept.
          description: The data directory is full, gone or corrupt. /api/v1/ready gives the reason.
      - alert: TidepoolNoWorker
        expr: tidepool_queue_waiting{waits_for="worker"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker can grade the runs of environment {{ $labels.environment }}.
          description: GET /api/v1/queue gives the reason.
      - alert: TidepoolWorkersLost
        expr: sum(increase(tidepool_workers_lost_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Workers have fallen silent, and their runs have gone to others.
          description: The server's log and GET /api/v1/workers name them.
      - alert: TidepoolWorkersIncompatible
        expr: tidepool_workers{state="incompatible"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Workers of another release than the server's get no runs.
      - alert: TidepoolRunsEvicted
        expr: sum(increase(tidepool_run_evictions_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Ended runs lose their outputs, or are erased, before their time.
          description: The log names the token. Raise TIDEPOOL_RUNS_KEEP_SIZE, or have that token erase its runs.
      - alert: TidepoolRunsFail
        expr: sum(increase(tidepool_runs_total{status="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Graded runs fail through no fault of the learner.
          description: "`tidepool runs list --status failed` lists them, and `tidepool runs retry --failed` queues them again."
