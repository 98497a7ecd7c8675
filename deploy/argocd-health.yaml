# Makes Argo CD show a Service's condition lbaddr/Ready. It is a patch:
#   kubectl patch configmap argocd-cm --namespace argocd --patch-file deploy/argocd-health.yaml
data:
  # It takes the place of Argo CD's own check, so it judges other Services as that does.
  resource.customizations.health.Service: |
    if obj.spec.type ~= "LoadBalancer" then
      return {status = "Healthy"}
    end
    local health = {
      Serving = "Healthy", ServingWithWarnings = "Healthy",
      NoBackends = "Progressing", HandoverPending = "Progressing", MovePending = "Progressing",
      CloudUnavailable = "Progressing", TimedOut = "Progressing",
      Moved = "Suspended", OtherCluster = "Suspended",
    }
    local status = obj.status or {}
    for _, condition in ipairs(status.conditions or {}) do
      if condition.type == "lbaddr/Ready" then
        return {status = health[condition.reason] or "Degraded", message = condition.message}
      end
    end
    if status.loadBalancer and status.loadBalancer.ingress and #status.loadBalancer.ingress > 0 then
      return {status = "Healthy"}
    end
    return {status = "Progressing", message = "Waiting for a load balancer"}
