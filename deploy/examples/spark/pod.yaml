apiVersion: v1
kind: Pod
metadata:
  name: spark
  labels:
    outrider-sidecar: "true"
spec:
  containers:
    # Spark replaces this name and image with its own.
    - name: spark
      image: spark
