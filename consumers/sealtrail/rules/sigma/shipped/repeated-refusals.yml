title: The guard refuses again and again
id: 9a49bd6b-e94a-46e4-a7eb-dd6f9347cd38
description: One session had five calls refused within five minutes, as when an agent looks for a way round its limits.
level: medium
tags: [owasp.asi10, owasp.llm06]
correlation:
  type: event_count
  rules: [call_refused]
  group-by: [agent_id, session_id]
  timespan: 5m
  condition: {gte: 5}
sealtrail:
  match:
    - {execution_status: rejected, times: 5}
  no_match:
    - {execution_status: rejected, times: 4}
    - {execution_status: rejected, times: 10, after: 2m}
    - {execution_status: rejected, attributes: {sealtrail.awaits_approval: request-1}, times: 5}
---
title: A call is refused
name: call_refused
logsource: {product: sealtrail, category: outcome}
detection:
  refused:
    execution_status: rejected
  awaits_a_reviewer:
    attributes.sealtrail.awaits_approval|exists: true
  condition: refused and not awaits_a_reviewer
