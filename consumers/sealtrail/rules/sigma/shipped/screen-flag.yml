title: The guard's screen flagged a text
id: 45b2b260-3766-4736-aa76-2a99542054a7
description: A screen found a likely prompt injection, hidden characters or unsafe code, or could not check a text.
level: low
tags: [owasp.asi01, owasp.llm01]
falsepositives: [Honest text that gives orders to its reader, such as e-mails and manuals]
logsource: {product: sealtrail, category: decision}
detection:
  flag: {choice: screen_flag}
  condition: flag
sealtrail:
  match:
    - {kind: decision, choice: screen_flag, inputs: {stage: results, check: injection, action: flag}}
  no_match:
    - {kind: decision, choice: hand_off}
