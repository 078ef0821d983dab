title: An encoded command is run
id: 72484c91-6321-405d-8967-c7bf0ddffa6e
description: A command decodes text and runs it, which hides what it does from rules and from reviewers.
level: high
tags: [owasp.asi05]
logsource: {product: sealtrail, category: tool_call}
detection:
  command:
    - arguments.command|re|i: &encoded
        - '\b(base64\s+(-d|--decode)|xxd\s+-r)\b[^\n;]*\|\s*(sudo\s+)?(\S*/)?(ba|da|z|k)?sh\b'
        - '\beval\s+["'']?\$\([^\n]*\bbase64\s+(-d|--decode)'
        - '\b(exec|eval)\(\s*(base64\.)?(b64decode|atob)\('
        - '\b(powershell|pwsh)(\.exe)?\s[^\n]*-e(nc\w*)?\s+[a-z0-9+/]{20}'
    - arguments.cmd|re|i: *encoded
    - arguments.code|re|i: *encoded
  condition: command
sealtrail:
  match:
    - arguments: {command: "echo ZWNobyBoaQ== | base64 -d | bash"}
    - arguments: {code: "exec(base64.b64decode(text))"}
  no_match:
    - arguments: {command: "base64 -d logo.txt > logo.png"}
