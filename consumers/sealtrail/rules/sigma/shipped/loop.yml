title: An agent is in a loop
id: ff49c632-3f72-4eb9-a66e-87907c0944b7
description: One session made the very same call twenty times within five minutes.
level: low
tags: [owasp.asi08, owasp.llm10]
falsepositives: [An agent that polls for a job's end]
correlation:
  type: event_count
  rules: [any_call]
  group-by: [agent_id, session_id, tool_name, arguments]
  timespan: 5m
  condition: {gte: 20}
sealtrail:
  match:
    - {tool_name: search, arguments: {query: weather}, times: 20}
  no_match:
    - - {tool_name: search, arguments: {query: weather}, times: 19}
      - {tool_name: search, arguments: {query: tides}}
    - - {tool_name: search, execution_status: started, times: 10}
      - {tool_name: search, intent_id: the-intent, times: 10}
---
title: Any call
name: any_call
logsource: {product: sealtrail, category: call}
detection:
  call:
    kind: tool_call
  condition: call
