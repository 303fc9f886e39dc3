# A pod template for Spark's driver and executors: kustomize build . > template.yaml
# spark-defaults.conf names the template, and the service account.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - pod.yaml
components:
  - ../../sidecar
images:
  - { name: outrider, newName: registry.example.com/outrider }
