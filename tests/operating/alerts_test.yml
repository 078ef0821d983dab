# Run by test_rules.py, with `promtool test rules`.
rule_files: [../../infra/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a sound deployment raises nothing
    interval: 1m
    input_series:
      - {series: 'sealtrail_time_to_loss_seconds{instance="a",topic="e",partition="0"}', values: 604800-60x60}
      - {series: 'sealtrail_time_to_loss_seconds{instance="b",topic="e",partition="1"}', values: 604800+0x60}
      - {series: 'sealtrail_unsealed_age_seconds{instance="a",topic="e",partition="0"}', values: 0+60x60}
      - {series: 'sealtrail_sealer_period_seconds{instance="a"}', values: 3600+0x60}
      - {series: 'sealtrail_topic_partitions{instance="a",topic="e"}', values: 2+0x60}
      - {series: 'sealtrail_topic_retention_seconds{instance="a",topic="e"}', values: 604800+0x60}
      - {series: 'sealtrail_topic_unsafe{instance="a",topic="e"}', values: 0+0x60}
      - {series: 'sealtrail_ready{instance="a",part="sealer"}', values: 0 1+0x20 0 0 1+0x36}
      - {series: 'sealtrail_healthy{part="detect.allowlist"}', values: 1+0x60}
      - {series: 'sealtrail_healthy{part="detect.credentials"}', values: 1+0x60}
      - {series: 'sealtrail_healthy{part="detect.rejections"}', values: 1+0x60}
      - {series: 'sealtrail_healthy{part="detect.pipeline"}', values: 1+0x60}
      - {series: 'sealtrail_lag_seconds{part="detect.allowlist"}', values: 2+0x60}
      - {series: 'sealtrail_records_set_aside_total{part="forward.siem.alerts"}', values: 0+0x60}
      - {series: 'sealtrail_responses_total{part="gateway",status="200"}', values: 0+1000x60}
      - {series: 'sealtrail_responses_total{part="gateway",status="401"}', values: 0+1000x60}
      - {series: 'sealtrail_responses_total{part="gateway",status="503"}', values: 0+1x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: nothing reports
    interval: 1m
    input_series:
      - {series: 'sealtrail_time_to_loss_seconds{topic="e",partition="0"}', values: 604800 604800 stale}
      - {series: 'sealtrail_healthy{part="detect.allowlist"}', values: 1+0x10}
      - {series: 'sealtrail_healthy{part="detect.credentials"}', values: 1+0x10}
      - {series: 'sealtrail_healthy{part="detect.pipeline"}', values: 1+0x10}
    alert_rule_test:
      - {alertname: SealtrailNoSealer, eval_time: 6m, exp_alerts: []}
      - alertname: SealtrailNoSealer
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No sealer reports how long unsealed records have left.}
      - alertname: SealtrailNoDetector
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, part: detect.rejections}
            exp_annotations: {summary: No process reports that it runs detect.rejections.}

  - name: sealing stalls
    interval: 1m
    input_series:
      - {series: 'sealtrail_time_to_loss_seconds{instance="a",topic="e",partition="0"}', values: 6000-60x30}
      - {series: 'sealtrail_time_to_loss_seconds{instance="b",topic="e",partition="0"}', values: 9000+0x30}
      - {series: 'sealtrail_unsealed_age_seconds{instance="a",topic="e",partition="0"}', values: 4200+60x30}
      - {series: 'sealtrail_sealer_period_seconds{instance="a"}', values: 3600+0x30}
      - {series: 'sealtrail_topic_retention_seconds{instance="a",topic="e"}', values: 10200+0x30}
      - {series: 'sealtrail_topic_partitions{instance="a",topic="e"}', values: 2+0x30}
      - {series: 'sealtrail_topic_partitions{instance="a",topic="c"}', values: 1+0x30}
      - {series: 'sealtrail_ready{instance="a",part="sealer"}', values: 0 0 0 0 1 0 0 0 1 0 0 0 1 0 0}
      - {series: 'sealtrail_healthy{instance="a",part="sealer"}', values: 1 1 0 0 0}
    alert_rule_test:
      - {alertname: SealtrailLossApproaching, eval_time: 15m, exp_alerts: []}
      - alertname: SealtrailLossApproaching
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, topic: e}
            exp_annotations: {summary: Kafka may delete unsealed records of e in 1h 20m 0s.}
      - {alertname: SealtrailSealingBehind, eval_time: 10m, exp_alerts: []}
      - alertname: SealtrailSealingBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, topic: e}
            exp_annotations: {summary: A record of e has waited 1h 30m 0s to be sealed.}
      - alertname: SealtrailPartitionsUnsealed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, topic: c}
            exp_annotations: {summary: No sealer reports on 1 of the partitions of c.}
          - exp_labels: {severity: critical, topic: e}
            exp_annotations: {summary: No sealer reports on 1 of the partitions of e.}
      - alertname: SealtrailNotReady
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, part: sealer}
            exp_annotations: {summary: sealer on a cannot do its work.}
      - alertname: SealtrailStuck
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, part: sealer}
            exp_annotations: {summary: The loop of sealer on a has stopped turning.}

  - name: a topic is compacted, and records are lost
    interval: 1m
    input_series:
      - {series: 'sealtrail_topic_unsafe{instance="a",topic="e"}', values: 0 1 1}
      - {series: 'sealtrail_sealer_finding_timestamp_seconds{kind="declared_loss"}', values: _ _ 100+0x70}
    alert_rule_test:
      - alertname: SealtrailTopicUnsafe
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, topic: e}
            exp_annotations: {summary: The settings of e let Kafka delete records before their retention ends.}
      - alertname: SealtrailSealerFinding
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, kind: declared_loss}
            exp_annotations: {summary: A sealer has reported declared_loss within the last hour.}
      - {alertname: SealtrailSealerFinding, eval_time: 65m, exp_alerts: []}

  - name: the other processes have trouble
    interval: 1m
    input_series:
      - {series: 'sealtrail_lag_seconds{instance="a",part="detect.allowlist"}', values: 0+60x15}
      - {series: 'sealtrail_records_set_aside_total{part="forward.siem.alerts"}', values: 0 0 1+0x13}
      - {series: 'sealtrail_responses_total{part="gateway",status="200"}', values: 0+90x15}
      - {series: 'sealtrail_responses_total{part="gateway",status="503"}', values: 0+10x15}
    alert_rule_test:
      - alertname: SealtrailConsumerBehind
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, part: detect.allowlist}
            exp_annotations: {summary: detect.allowlist is 11m 0s behind.}
      - alertname: SealtrailRecordsSetAside
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, part: forward.siem.alerts}
            exp_annotations: {summary: The destination of forward.siem.alerts has refused records within the last hour.}
      - alertname: SealtrailGatewayFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, part: gateway}
            exp_annotations: {summary: gateway fails 10% of its requests.}

  - name: a notary's outage is reported only if it lasts
    interval: 1m
    input_series:
      - {series: 'sealtrail_anchoring_failing{instance="a"}', values: 1+0x40}
      - {series: 'sealtrail_anchoring_failing{instance="b"}', values: 1+0x10 0+0x30}
    alert_rule_test:
      - alertname: SealtrailAnchoringFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The anchorer on a has failed, or lacked a notary, for 30 minutes."}
