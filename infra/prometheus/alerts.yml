# Alert rules for sealtrail. Each has an entry of its name in the runbook, in docs/operating.md.
groups:
  - name: sealtrail-sealing
    rules:
      - alert: SealtrailLossApproaching
        expr: >-
          min by (topic) (sealtrail_time_to_loss_seconds)
          < max by (topic) (sealtrail_topic_retention_seconds) / 2
        labels: {severity: critical}
        annotations:
          summary: Kafka may delete unsealed records of {{ $labels.topic }} in {{ $value | humanizeDuration }}.

      - alert: SealtrailNoSealer
        expr: absent(sealtrail_time_to_loss_seconds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No sealer reports how long unsealed records have left.

      - alert: SealtrailPartitionsUnsealed
        expr: >-
          max by (topic) (sealtrail_topic_partitions)
          - count by (topic) (count by (topic, partition) (sealtrail_time_to_loss_seconds)) > 0
          or max by (topic) (sealtrail_topic_partitions) unless on (topic) sealtrail_time_to_loss_seconds
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No sealer reports on {{ $value }} of the partitions of {{ $labels.topic }}.

      - alert: SealtrailSealingBehind
        expr: >-
          max by (topic) (
            sealtrail_unsealed_age_seconds
            > ignoring (topic, partition) group_left () (sealtrail_sealer_period_seconds + 900)
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A record of {{ $labels.topic }} has waited {{ $value | humanizeDuration }} to be sealed.

      - alert: SealtrailTopicUnsafe
        expr: max by (topic) (sealtrail_topic_unsafe) == 1
        labels: {severity: critical}
        annotations:
          summary: The settings of {{ $labels.topic }} let Kafka delete records before their retention ends.

      - alert: SealtrailSealerFinding
        expr: time() - max by (kind) (sealtrail_sealer_finding_timestamp_seconds) < 3600
        labels: {severity: critical}
        annotations:
          summary: A sealer has reported {{ $labels.kind }} within the last hour.

      - alert: SealtrailAnchoringFailing
        expr: sealtrail_anchoring_failing == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The anchorer on {{ $labels.instance }} has failed, or lacked a notary, for 30 minutes.

  - name: sealtrail-processes
    rules:
      - alert: SealtrailStuck
        expr: sealtrail_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The loop of {{ $labels.part }} on {{ $labels.instance }} has stopped turning.

      - alert: SealtrailNotReady
        # Not `== 0`: a part that retries can look ready for a moment.
        expr: avg_over_time(sealtrail_ready[5m]) < 0.5 and sealtrail_ready
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.part }} on {{ $labels.instance }} cannot do its work."

      - alert: SealtrailNoDetector
        expr: >-
          absent(sealtrail_healthy{part="detect.allowlist"})
          or absent(sealtrail_healthy{part="detect.credentials"})
          or absent(sealtrail_healthy{part="detect.rejections"})
          or absent(sealtrail_healthy{part="detect.pipeline"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No process reports that it runs {{ $labels.part }}.

      - alert: SealtrailConsumerBehind
        expr: max by (part) (sealtrail_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.part }} is {{ $value | humanizeDuration }} behind."

      - alert: SealtrailRecordsSetAside
        expr: sum by (part) (increase(sealtrail_records_set_aside_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: The destination of {{ $labels.part }} has refused records within the last hour.

      - alert: SealtrailGatewayFailing
        expr: >-
          sum by (part) (rate(sealtrail_responses_total{status=~"5.."}[5m]))
          / sum by (part) (rate(sealtrail_responses_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.part }} fails {{ $value | humanizePercentage }} of its requests."
