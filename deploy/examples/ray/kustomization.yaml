# A KubeRay cluster with a sidecar beside the head and each worker.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - cluster.yaml
components:
  - ../../sidecar
images:
  - { name: outrider, newName: registry.example.com/outrider }
