# scripts/render-deploy makes this from chart/templates/disruption-budget.yaml.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lbaddr-controller
spec:
  maxUnavailable: 1
  # A replica that cannot start must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: lbaddr-controller
