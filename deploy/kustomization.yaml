apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# Of the pods and the Lease. GKE Autopilot forbids kube-system.
namespace: kube-system
resources:
  - rbac.yaml
  - deployment.yaml
  - disruption-budget.yaml
# Build deploy/Dockerfile, push it, and name it here.
images:
  - name: lbaddr
    newName: lbaddr
    newTag: 0.2.0
# A change here rolls the pods. It must not have the Lease's name, which kustomize would then rewrite in the Role.
configMapGenerator:
  - name: lbaddr-settings
    literals:
      - CLOUDSDK_CORE_PROJECT=
      - CLOUDSDK_COMPUTE_REGION=
      # Set it before the first start, to keep IPs across a rebuild of the cluster.
      - LBADDR_OWNER=
  - name: lbaddr-defaults
    files: [settings.yaml]
