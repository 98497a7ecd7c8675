# A media server. A client's signalling and its streams go to the same VM, and calls outlast a rollout.
name: media
ports: [443, 10000-10299/udp]
backends:
  instances: [us-central1-a/vm-1, us-central1-b/vm-2]
healthCheck: {port: 8080, path: /healthz}
sessionAffinity: ClientIP
connectionTracking: {mode: PerSession, idleTimeout: 1h}
drainingTimeout: 20m
logging: {sampleRate: 0.1}
sourceRanges: [10.0.0.0/8]
