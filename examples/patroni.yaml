# A Patroni database. Only the leader passes the probe, and with no leader, connections are dropped.
name: postgres
ports: [5432]
backends:
  instances: [us-central1-a/vm-1]
  failover: {instances: [us-central1-b/vm-2], dropTrafficIfUnhealthy: true, drain: false}
healthCheck: {protocol: HTTPS, port: 8008, path: /primary, interval: 2s, timeout: 1s, unhealthyThreshold: 3}
connectionTracking: {persistOnUnhealthy: Never}
sourceServiceAccounts: [orders@demo.iam.gserviceaccount.com]
serviceLabel: pg
