name: orders
owner: team-ledger
subnet: default
ip: 10.128.0.50
ipFamilies: [IPv4]
ports: [80, 443, 53/udp]
forwarding: exact
allowInterruption: true
movedTo: platform
shareWith: [billing]
firewallPriority: 900
firewallLogging: true
protect: true
abandon: false
probeFirewall: true
backends:
  instances: [us-central1-a/vm-1, us-central1-b/vm-2]
healthCheck: {port: 8080, path: /healthz}
sourceRanges: [10.0.0.0/8]
targetTags: [orders]
globalAccess: false
sessionAffinity: None
retainAddress: false
manageFirewall: true
labels: {team: ledger}
---
name: postgres
project: demo
region: us-central1
ports: [5432, 10000-10299/udp]
allProtocols: true
otherProtocols: [ICMP]
serviceLabel: pg
sharedAddress: false
backends:
  groups: [us-central1/pool]
  failover: {groups: [us-central1-b/standby], ratio: 0.5, dropTrafficIfUnhealthy: true, drain: false}
healthCheck:
  protocol: HTTPS
  port: 8008
  path: /primary
  host: db.internal
  response: ok
  proxyHeader: true
  interval: 2s
  timeout: 1s
  healthyThreshold: 2
  unhealthyThreshold: 3
  logging: true
sourceServiceAccounts: [web@demo.iam.gserviceaccount.com]
targetServiceAccounts: [db@demo.iam.gserviceaccount.com]
sessionAffinity: ClientIPProto
connectionTracking: {mode: PerSession, persistOnUnhealthy: Never, idleTimeout: 1h}
zonalAffinity: {mode: SpillCrossZone, ratio: 0.7}
weighted: true
drainingTimeout: 2m
logging: {enabled: true, sampleRate: 0.1, optionalFields: [serverGkeDetails.pod]}
---
- {name: cache, ports: 6379, backends: {instances: []}, healthCheck: {request: "PING\r\n"}, sourceTags: [web]}
- {name: api, ports: 443, backends: {instances: []}, healthCheck: {grpcService: api}, subsetting: true}
