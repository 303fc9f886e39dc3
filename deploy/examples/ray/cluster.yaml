apiVersion: v1
kind: ServiceAccount
metadata:
  name: ray
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/read-the-lake
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: ray
  labels:
    outrider-sidecar: "true"
spec:
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        serviceAccountName: ray
        containers:
          - name: ray
            image: rayproject/ray:2.49.0
  workerGroupSpecs:
    - groupName: workers
      replicas: 4
      minReplicas: 4
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: ray
          containers:
            - name: ray
              image: rayproject/ray:2.49.0
