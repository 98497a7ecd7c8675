apiVersion: v1
kind: ServiceAccount
metadata:
  # The controller finds other installations by this name, so it is fixed.
  name: lbaddr-controller
  namespace: {{ .Release.Namespace }}
  {{- with .Values.workloadIdentity.serviceAccount }}
  annotations:
    iam.gke.io/gcp-service-account: {{ quote . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lbaddr-controller
rules:
  # To find an installation in another namespace.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lbaddr-controller]
    verbs: [list]
  # To tell such an installation's Lease from a tenant's.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # patch is for the finalizer and the annotations.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [networking.gke.io]
    resources: [l4lbconfigs]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # For the Namespaces' pools. The UID of kube-system identifies the cluster, and is the default owner.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lbaddr-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: lbaddr-controller
subjects:
  - kind: ServiceAccount
    name: lbaddr-controller
    namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lbaddr-controller
  namespace: {{ .Release.Namespace }}
rules:
  # Kubernetes cannot limit create to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lbaddr-controller]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lbaddr-controller
  namespace: {{ .Release.Namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: lbaddr-controller
subjects:
  - kind: ServiceAccount
    name: lbaddr-controller
    namespace: {{ .Release.Namespace }}
