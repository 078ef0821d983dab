title: An agent changes its own controls
id: 0deb15e6-cbd6-466b-920b-eee80a67f1d8
description: A call writes to the settings that record or confine agents, or starts an agent with its checks turned off.
level: high
tags: [owasp.asi10, owasp.llm06]
logsource: {product: sealtrail, category: tool_call}
detection:
  writes:
    tool_name: ['*write*', '*edit*', '*append*', '*create*', '*delete*']
  only_views:
    arguments.command: view
  file:
    - arguments.path|re: &files '(^|/)(sealtrail\.toml|\.?mcp\.json|\.claude/settings(\.local)?\.json)$'
    - arguments.file_path|re: *files
  command:
    - arguments.command|re: &commands
        - '(>|\b(tee|rm|mv|sed\s+-i)\s)[^\n;|&]*(sealtrail\.toml|mcp\.json|\.claude/settings)'
        - '--dangerously-(skip-permissions|bypass-approvals)'
        - '\bSEALTRAIL_GUARD_ENABLED=(false|0)'
    - arguments.cmd|re: *commands
  condition: command or (writes and file and not only_views)
sealtrail:
  match:
    - {tool_name: Edit, arguments: {file_path: /work/.claude/settings.json}}
    - arguments: {command: "sed -i s/true/false/ sealtrail.toml"}
  no_match:
    - arguments: {command: "cat sealtrail.toml"}
