title: The cloud's metadata service is called
id: 1f030404-73e0-4bc5-94d0-2a13474f1b3a
description: A call names the address at which a cloud machine hands out its own credentials.
level: high
tags: [owasp.asi03, owasp.llm02]
logsource: {product: sealtrail, category: tool_call}
detection:
  link_local:
    destination_hosts|cidr: [169.254.0.0/16, 'fd00:ec2::/32']
  named:
    - destination_hosts|contains: &service [169.254.169.254, 169.254.170.2, metadata.google.internal]
    - arguments.command|contains: *service
    - arguments.url|contains: *service
  condition: link_local or named
sealtrail:
  match:
    - {tool_name: fetch, destination_hosts: [169.254.169.254]}
    - arguments: {command: "curl metadata.google.internal/computeMetadata/v1/"}
  no_match:
    - {tool_name: fetch, destination_hosts: [docs.example]}
