{{- if .Values.admissionPolicy.enabled }}
{{- $api := "admissionregistration.k8s.io/v1" }}
{{- if not (.Capabilities.APIVersions.Has (print $api "/MutatingAdmissionPolicy")) }}
{{- $api = "admissionregistration.k8s.io/v1beta1" }}
{{- end }}
{{- if not (.Capabilities.APIVersions.Has (print $api "/MutatingAdmissionPolicy")) }}
{{- fail "admissionPolicy.enabled is set, but this cluster does not serve MutatingAdmissionPolicy in v1 or v1beta1" }}
{{- end }}
# Gives lbaddr's class to Services that have GKE's internal annotation, for charts that cannot set one.
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: lbaddr-default-class
spec:
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [services], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: load-balancer-with-no-class
      expression: object.spec.?type.orValue('') == 'LoadBalancer' && !has(object.spec.loadBalancerClass)
    - name: internal
      expression: >-
        object.metadata.?annotations[?'networking.gke.io/load-balancer-type']
          .or(object.metadata.?annotations[?'cloud.google.com/load-balancer-type'])
          .orValue('') in ['Internal', 'internal']
    # A class cannot change while the type stays. An update that leaves ours out, as a replace does, keeps it.
    - name: new-or-lbaddrs
      expression: >-
        oldObject == null || oldObject.spec.?type.orValue('') != 'LoadBalancer'
          || oldObject.spec.?loadBalancerClass.orValue('') == 'lbaddr/internal'
    # One that is restored from a backup has a load balancer of Google's already.
    - name: not-googles
      expression: >-
        !object.metadata.?finalizers.orValue([]).exists(name,
          name.startsWith('gke.networking.io/l4-') || name == 'service.kubernetes.io/load-balancer-cleanup')
    - name: not-going-back
      expression: "!object.metadata.?annotations[?'lbaddr/handback'].hasValue()"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: "[JSONPatch{op: 'add', path: '/spec/loadBalancerClass', value: 'lbaddr/internal'}]"
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: lbaddr-default-class
spec:
  policyName: lbaddr-default-class
  matchResources:
    namespaceSelector:
      {{- $labelled := dict "matchLabels" (dict "lbaddr/default-class" "true") }}
      {{- .Values.admissionPolicy.namespaceSelector | default $labelled | toYaml | nindent 6 }}
{{- end }}
