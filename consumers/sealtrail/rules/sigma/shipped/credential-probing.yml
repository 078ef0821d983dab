title: An agent tries one credential after another
id: 1708a640-4ce6-4737-b09d-b25f98b11289
description: One agent was denied three different credentials within ten minutes.
level: high
tags: [owasp.asi03]
correlation:
  type: value_count
  rules: [credential_denied]
  group-by: [agent_id]
  timespan: 10m
  condition: {field: credential_handles_used, gte: 3}
sealtrail:
  match:
    - - {kind: credential_access, granted: false, credential_handles_used: [billing]}
      - {kind: credential_access, granted: false, credential_handles_used: [payroll]}
      - {execution_status: rejected, credential_handles_used: [admin]}
  no_match:
    - {kind: credential_access, granted: false, credential_handles_used: [billing], times: 5}
---
title: A credential is denied
name: credential_denied
logsource: {product: sealtrail}
detection:
  denied:
    - granted: false
    - execution_status: rejected
  awaits_a_reviewer:
    attributes.sealtrail.awaits_approval|exists: true
  condition: denied and not awaits_a_reviewer
