name: orders
subnet: default
ip: 10.128.0.50
ipFamilies: [IPv4]
ports: [80, 443, 53/udp]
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
