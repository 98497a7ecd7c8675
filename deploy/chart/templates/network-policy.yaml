{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: lbaddr-controller
  namespace: {{ .Release.Namespace }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: lbaddr-controller
  policyTypes: [Ingress, Egress]
  {{- with .Values.networkPolicy.metricsFrom }}
  ingress:
    - ports: [{port: metrics}]
      from:
        {{- toYaml . | nindent 8 }}
  {{- end }}
  egress:
    # DNS; then Google's APIs and the API server, whose addresses differ from cluster to cluster.
    - ports: [{port: 53, protocol: UDP}, {port: 53}, {port: 443}, {port: 6443}]
    # The metadata server, for credentials. Without Dataplane V2, Workload Identity answers at the second.
    - to: [{ipBlock: {cidr: 169.254.169.254/32}}]
      ports: [{port: 80}]
    - to: [{ipBlock: {cidr: 169.254.169.252/32}}]
      ports: [{port: 988}]
    {{- with .Values.networkPolicy.egress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
