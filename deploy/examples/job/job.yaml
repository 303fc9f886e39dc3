apiVersion: v1
kind: ServiceAccount
metadata:
  name: report
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/read-the-lake
---
apiVersion: batch/v1
kind: Job
metadata:
  name: report
  labels:
    outrider-sidecar: "true"
spec:
  template:
    spec:
      serviceAccountName: report
      restartPolicy: Never
      containers:
        - name: report
          image: registry.example.com/report:1.0
          command: [python, report.py]
