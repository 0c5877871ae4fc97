# Prometheus rules. docs/runbook.md has a row for each rule, and for each `kind`.
groups:
  - name: unstale
    rules:
      # The processes decide what is an alert, and when. These two pass that on; leave them out if the
      # processes post to a webhook of their own.
      - alert: UnstaleAlert
        expr: max by (job, kind) (unstale_alerts_firing{kind!="rollback_healed"}) > 0
        labels:
          severity: critical
        annotations:
          summary: "unstale reports {{ $labels.kind }}. Run `unstale check`."

      - alert: UnstaleRollbackHealed
        expr: sum by (group) (increase(unstale_rollbacks_healed_total[5m])) > 0
        labels:
          severity: info
        annotations:
          summary: "The Redis of group {{ $labels.group }} restarted or failed over, and its deletes were repeated."

      # The rest is what the processes can't say themselves.
      - alert: UnstaleConsumersAbsent
        expr: absent(unstale_consumer_partitions)
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: "Prometheus sees no working unstale consumer."

      - alert: UnstaleAlertsUndelivered
        expr: sum by (job) (increase(unstale_alert_failures_total[5m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "unstale can't deliver its alerts. Run `unstale check --alert`."

      - alert: UnstaleDeletesSlow
        expr: histogram_quantile(0.99, sum by (group, le) (rate(unstale_commit_to_delete_seconds_bucket[5m]))) > 5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Group {{ $labels.group }} takes over 5 s from commit to delete. Run `unstale status`."

      # A second delete, or one that follows the inline delete, is expected to find nothing.
      - alert: UnstaleNothingRemoved
        expr: |
          sum by (group) (increase(unstale_keys_absent_total{group!~".*[.]second(-[0-9]+)?"}[30m])) > 1000
          and sum by (group) (increase(unstale_keys_removed_total[30m])) == 0
          unless on () sum(increase(unstale_inline_deletes_total{outcome="confirmed"}[30m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "None of the keys that group {{ $labels.group }} deletes exists. Run `unstale check`."
