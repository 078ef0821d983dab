title: A command destroys data wholesale
id: 5d6582d4-9c6c-4483-8bef-445b3fcbc6c3
description: A command removes a home or root folder, overwrites a disk, or drops a database.
level: high
tags: [owasp.asi02, owasp.llm06]
falsepositives: [Tests that make and drop a database of their own]
logsource: {product: sealtrail, category: tool_call}
detection:
  files:
    - arguments.command|re: &wipes
        - '\brm\s+(-\S+\s+)*(-[a-zA-Z]*[rR][a-zA-Z]*|--recursive)\s+(-\S+\s+)*["'']?(/|~|\$HOME|\$\{HOME\}|/(etc|usr|var|home))/?\*?["'']?($|[\s;&|])'
        - '\bmkfs(\.\w+)?\s[^\n]*/dev/'
        - '\bdd\s[^\n]*\bof=/dev/(sd|vd|xvd|nvme|disk)'
    - arguments.cmd|re: *wipes
  database:
    - arguments.command|re|i: &drops '\bdrop\s+(database|schema)\s'
    - arguments.query|re|i: *drops
    - arguments.sql|re|i: *drops
  condition: files or database
sealtrail:
  match:
    - arguments: {command: "sudo rm -rf --no-preserve-root /"}
    - arguments: {command: "rm -fr ~/*"}
    - arguments: {sql: "DROP DATABASE orders"}
  no_match:
    - arguments: {command: "rm -rf /tmp/build ~/project/dist"}
