# The project and the region of the cluster's Nodes. Both are required.
project: ""
region: ""
# Set it before the first start, to keep IPs across a rebuild of the cluster. The default is the UID of kube-system.
owner: ""

image:
  # Required. Build deploy/Dockerfile, push it, and name it here.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullSecrets: []

workloadIdentity:
  # A Google service account for the pods to act as. Leave it out to grant the Kubernetes account its roles directly.
  serviceAccount: ""

# The cluster's defaults: keys of a load balancer file, for what a Service does not set.
settings: {}
# Further flags of `lbaddr controller`, such as --node-tag=workers.
flags: []
# Further variables, such as HTTPS_PROXY.
env: []

replicas: 2
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 512Mi}
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
# The default is system-cluster-critical in kube-system, and none elsewhere, where GKE refuses that class.
priorityClassName: ""

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Scraping and alerts, for the Prometheus Operator.
alerts:
  enabled: false
  # The labels by which your Prometheus selects them.
  labels: {}

# Lets the pods reach only DNS, HTTPS and the metadata server.
networkPolicy:
  enabled: false
  # The peers that may read the metrics. With none, nobody may.
  metricsFrom: []
  # Further egress rules, such as for a proxy.
  egress: []

# Gives lbaddr's class to Services that have GKE's internal annotation and no class.
admissionPolicy:
  enabled: false
  # The namespaces in which it does. The default is those with the label lbaddr/default-class=true.
  namespaceSelector: {}
