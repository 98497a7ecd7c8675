apiVersion: v1
kind: ConfigMap
metadata:
  name: lbaddr-settings
  namespace: {{ .Release.Namespace }}
data:
  CLOUDSDK_CORE_PROJECT: {{ required "project is not set: pass --set project=PROJECT, that of the cluster's Nodes" .Values.project | quote }}
  CLOUDSDK_COMPUTE_REGION: {{ required "region is not set: pass --set region=REGION, that of the cluster's Nodes" .Values.region | quote }}
  LBADDR_OWNER: {{ quote .Values.owner }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lbaddr-defaults
  namespace: {{ .Release.Namespace }}
data:
  settings.yaml: {{ toJson .Values.settings | quote }}
