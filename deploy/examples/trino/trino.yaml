# With EKS Pod Identity the account needs no annotation:
#   aws eks create-pod-identity-association --cluster-name C --namespace N --service-account trino --role-arn R
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trino
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: trino
data:
  coordinator.properties: |
    coordinator=true
    node-scheduler.include-coordinator=false
    discovery.uri=http://trino:8080
  worker.properties: |
    coordinator=false
    discovery.uri=http://trino:8080
  lake.properties: |
    connector.name=iceberg
    iceberg.catalog.type=glue
    fs.native-s3.enabled=true
    s3.endpoint=http://127.0.0.1:7373
    s3.region=us-east-1
    s3.path-style-access=true
---
apiVersion: v1
kind: Service
metadata:
  name: trino
spec:
  selector: { app: trino-coordinator }
  ports:
    - port: 8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trino-coordinator
  labels:
    outrider-sidecar: "true"
spec:
  replicas: 1
  selector:
    matchLabels: { app: trino-coordinator }
  template:
    metadata:
      labels: { app: trino-coordinator }
    spec:
      serviceAccountName: trino
      containers:
        - name: trino
          image: trinodb/trino:476
          volumeMounts:
            - { name: config, mountPath: /etc/trino/config.properties, subPath: coordinator.properties }
            - { name: config, mountPath: /etc/trino/catalog/lake.properties, subPath: lake.properties }
      volumes:
        - name: config
          configMap: { name: trino }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trino-worker
  labels:
    outrider-sidecar: "true"
spec:
  replicas: 4
  selector:
    matchLabels: { app: trino-worker }
  template:
    metadata:
      labels: { app: trino-worker }
    spec:
      serviceAccountName: trino
      containers:
        - name: trino
          image: trinodb/trino:476
          volumeMounts:
            - { name: config, mountPath: /etc/trino/config.properties, subPath: worker.properties }
            - { name: config, mountPath: /etc/trino/catalog/lake.properties, subPath: lake.properties }
      volumes:
        - name: config
          configMap: { name: trino }
