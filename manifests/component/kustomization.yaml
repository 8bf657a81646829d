# Adds the sidecar to each workload labelled tenure/inject=true. Its pod template names the election
# in the annotation tenure/name, and the Secret tenure holds the Redis URL under the key url.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - path: sidecar.yaml
    target:
      kind: Deployment|StatefulSet|DaemonSet|Job
      labelSelector: tenure/inject=true
