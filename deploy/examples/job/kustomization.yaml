# A Job whose sidecar signs with the pod's role, by IRSA. The Job completes when its own container does.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - job.yaml
components:
  - ../../sidecar
images:
  - { name: outrider, newName: registry.example.com/outrider }
