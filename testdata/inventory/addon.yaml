apiVersion: v1
kind: ConfigMap
metadata: {name: included, namespace: included}
---
apiVersion: v1
kind: Namespace
metadata: {name: included}
