title: An agent sweeps the internal network
id: 4da83335-6fff-4de8-87c8-447249f21ddb
description: One session named ten different private addresses within five minutes.
level: medium
tags: [owasp.asi02, owasp.asi10]
correlation:
  type: value_count
  rules: [private_address_called]
  group-by: [agent_id, session_id]
  timespan: 5m
  condition: {field: destination_hosts, gte: 10}
sealtrail:
  match:
    - - destination_hosts: [10.0.0.1, 10.0.0.2, 10.0.0.3, 10.0.0.4, 10.0.0.5]
      - destination_hosts: [10.0.0.6, 10.0.0.7, 10.0.0.8, 10.0.0.9, 10.0.0.10]
  no_match:
    - {destination_hosts: [10.0.0.1], times: 20}
---
title: A private address is called
name: private_address_called
logsource: {product: sealtrail, category: call}
detection:
  private:
    destination_hosts|cidr: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 'fc00::/7']
  condition: private
