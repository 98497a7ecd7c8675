{{- if .Values.alerts.enabled }}
# Scraping and example alerts, for the Prometheus Operator. Without it, put the `groups` in a rule file.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: lbaddr-controller
  namespace: {{ .Release.Namespace }}
  {{- with .Values.alerts.labels }}
  labels:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchLabels:
      app.kubernetes.io/name: lbaddr-controller
  podMetricsEndpoints:
    - port: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: lbaddr-controller
  namespace: {{ .Release.Namespace }}
  {{- with .Values.alerts.labels }}
  labels:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  groups:
    - name: lbaddr
      rules:
        - alert: LbaddrNoLeader
          expr: absent(lbaddr_leader == 1)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No replica leads, so backends do not follow pods and Nodes.
        - alert: LbaddrServicesDown
          expr: max(lbaddr_services_down) > 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: A Service has no forwarding rule, or no ready backend. See its lbaddr/Ready condition.
        - alert: LbaddrServicesWithoutBackends
          expr: max(lbaddr_services_without_backends) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: A Service has no pod or no Node to send traffic to. Look for NoBackends events.
        - alert: LbaddrServicesNotServed
          expr: max(lbaddr_services_failing + lbaddr_services_blocked) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: A Service is not served as it asks. Its lbaddr/Ready condition says why.
        - alert: LbaddrUrgentWorkIsSlow
          expr: >-
            histogram_quantile(0.9, sum by (le)
              (rate(lbaddr_task_latency_seconds_bucket{priority=~"outage|urgent"}[10m]))) > 120
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Edits and moved pods take over two minutes. Raise --rate-limit if the project's quota allows.
        - alert: LbaddrZoneUnreachable
          expr: max(lbaddr_zones_unreachable) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: A zone's part of the Compute Engine API does not answer, so its backends stay as they are.
        - alert: LbaddrResyncsFail
          expr: sum(increase(lbaddr_resyncs_total{outcome="failed"}[1h])) > 2
          labels: {severity: warning}
          annotations:
            summary: Resyncs cannot check every Service, so drift may go unnoticed. The leader's log has the cause.
{{- end }}
