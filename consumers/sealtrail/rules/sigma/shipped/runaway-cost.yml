title: A session's cost runs away
id: d2ca23ce-6e17-4165-8ae3-f461cb35f636
description: The models and tools of one session cost 25 US dollars within an hour.
level: medium
tags: [owasp.asi08, owasp.llm10]
correlation:
  type: value_sum
  rules: [costs_money]
  group-by: [agent_id, session_id]
  timespan: 1h
  condition: {field: cost_usd, gte: 25}
sealtrail:
  match:
    - - {kind: model_call, cost_usd: 0.1, times: 200}
      - {tool_name: render, cost_usd: 5}
  no_match:
    - {kind: model_call, cost_usd: 1, times: 48, after: 5m}
---
title: Something costs money
name: costs_money
logsource: {product: sealtrail}
detection:
  costs:
    cost_usd|gt: 0
  intent:
    execution_status: started
  condition: costs and not intent
