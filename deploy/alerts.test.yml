# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a healthy system, whose second delete finds nothing
    interval: 1m
    input_series:
      - { series: 'unstale_consumer_partitions{group="unstale"}', values: 6x40 }
      - { series: 'unstale_alerts_firing{job="j",kind="dead_letters"}', values: 0x40 }
      - { series: 'unstale_alert_failures_total{job="j"}', values: 3x40 }
      - { series: 'unstale_rollbacks_healed_total{group="unstale"}', values: 1x40 }
      - { series: 'unstale_commit_to_delete_seconds_bucket{group="unstale",le="0.01"}', values: 0+600x40 }
      - { series: 'unstale_commit_to_delete_seconds_bucket{group="unstale",le="+Inf"}', values: 0+600x40 }
      - { series: 'unstale_keys_absent_total{group="unstale"}', values: 0+599x40 }
      - { series: 'unstale_keys_removed_total{group="unstale"}', values: 0+1x40 }
      - { series: 'unstale_keys_absent_total{group="unstale.second"}', values: 0+600x40 }
      - { series: 'unstale_keys_removed_total{group="unstale.second"}', values: 0x40 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 35m, exp_samples: [] }

  - name: the inline delete leaves the consumer nothing
    interval: 1m
    input_series:
      - { series: 'unstale_keys_absent_total{group="unstale"}', values: 0+600x40 }
      - { series: 'unstale_keys_removed_total{group="unstale"}', values: 0x40 }
      - { series: 'unstale_inline_deletes_total{outcome="confirmed"}', values: 0+600x40 }
    alert_rule_test:
      - { alertname: UnstaleNothingRemoved, eval_time: 35m, exp_alerts: [] }

  - name: everything is wrong
    interval: 1m
    input_series:
      - { series: 'unstale_alerts_firing{job="j",kind="dead_letters"}', values: 1x40 }
      - { series: 'unstale_alerts_firing{job="j",kind="rollback_healed"}', values: 1x40 }
      - { series: 'unstale_alert_failures_total{job="j"}', values: 0+1x40 }
      - { series: 'unstale_rollbacks_healed_total{group="unstale"}', values: 0+1x40 }
      - { series: 'unstale_commit_to_delete_seconds_bucket{group="unstale",le="5"}', values: 0+500x40 }
      - { series: 'unstale_commit_to_delete_seconds_bucket{group="unstale",le="10"}', values: 0+600x40 }
      - { series: 'unstale_commit_to_delete_seconds_bucket{group="unstale",le="+Inf"}', values: 0+600x40 }
      - { series: 'unstale_keys_absent_total{group="unstale"}', values: 0+600x40 }
      - { series: 'unstale_keys_removed_total{group="unstale"}', values: 0x40 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - { labels: '{alertname="UnstaleAlert"}', value: 1 }
          - { labels: '{alertname="UnstaleRollbackHealed"}', value: 1 }
          - { labels: '{alertname="UnstaleConsumersAbsent"}', value: 1 }
          - { labels: '{alertname="UnstaleAlertsUndelivered"}', value: 1 }
          - { labels: '{alertname="UnstaleDeletesSlow"}', value: 1 }
          - { labels: '{alertname="UnstaleNothingRemoved"}', value: 1 }
