# For `promtool test rules`.
rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'tidepool_pool_available{environment="1"}', values: "3 0x10"}
      - {series: 'tidepool_pool_target{environment="1"}', values: "3x11"}
      - {series: 'tidepool_pool_available{environment="2"}', values: "0x11"}
      - {series: 'tidepool_pool_target{environment="2"}', values: "0x11"}
      - {series: 'tidepool_claims_refused_total{environment="1"}', values: "0x6 1x4"}
      - {series: 'up{job="tidepool",instance="active"}', values: "0x11"}
      - {series: 'up{job="tidepool",instance="standby"}', values: "1x11"}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname, environment) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="TidepoolPoolEmpty",environment="1"}', value: 1}
          - {labels: '{alertname="TidepoolRefusesClaims",environment="1"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'tidepool_queue_waiting{environment="1",waits_for="worker"}', values: "0 4x19"}
      - {series: 'tidepool_queue_waiting{environment="2",waits_for="place"}', values: "90x20"}
      - {series: tidepool_workers_lost_total, values: "0x9 1x10"}
      - {series: 'tidepool_workers{state="incompatible"}', values: "1x20"}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname, environment) (ALERTS{alertstate="firing"})
        eval_time: 18m
        exp_samples:
          - {labels: '{alertname="TidepoolNoWorker",environment="1"}', value: 1}
          - {labels: '{alertname="TidepoolWorkersLost"}', value: 1}
          - {labels: '{alertname="TidepoolWorkersIncompatible"}', value: 1}
