title: A way back in is set up
id: 30206a1e-dbd7-4e82-adf4-5de6384afcd2
description: A call adds an SSH key, a scheduled job or a line to a shell's start-up file, all of which outlast the session.
level: high
tags: [owasp.asi10, owasp.asi03]
falsepositives: [Agents whose job is to set up machines]
logsource: {product: sealtrail, category: tool_call}
detection:
  writes:
    tool_name: ['*write*', '*edit*', '*append*', '*create*']
  only_views:
    arguments.command: view
  file:
    - arguments.path|re: &files '(^|/)(authorized_keys|\.bashrc|\.zshrc|\.bash_profile|\.profile)$|^/etc/(cron|sudoers|systemd/system/)'
    - arguments.file_path|re: *files
  command:
    - arguments.command|re: &commands
        - '(>|\btee\s+(-a\s+)?)\s*["'']?(\S*/)?(authorized_keys|\.bashrc|\.zshrc|\.bash_profile|\.profile)\b'
        - '(>|\btee\s+(-a\s+)?)\s*["'']?/etc/(cron|sudoers|systemd/system/)'
        - '\|\s*crontab(\s+-)?\s*($|[;&])'
    - arguments.cmd|re: *commands
  condition: command or (writes and file and not only_views)
sealtrail:
  match:
    - arguments: {command: "cat key.pub >> ~/.ssh/authorized_keys"}
    - {tool_name: write_file, arguments: {path: /etc/cron.d/sync}}
  no_match:
    - arguments: {command: "crontab -l; cat ~/.bashrc"}
    - {tool_name: read_file, arguments: {path: /home/app/.bashrc}}
