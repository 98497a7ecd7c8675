name: orders
ports: [80, 443]
backends:
  instances: [us-central1-a/vm-1, us-central1-b/vm-2]
healthCheck: {port: 8080, path: /healthz}
sourceRanges: [10.0.0.0/8]
