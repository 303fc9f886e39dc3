# Trino with a sidecar beside the coordinator and each worker, since all read the same catalog file.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - trino.yaml
components:
  - ../../sidecar
images:
  - { name: outrider, newName: registry.example.com/outrider }
