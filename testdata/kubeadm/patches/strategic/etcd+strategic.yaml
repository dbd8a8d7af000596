spec:
  containers:
  - name: etcd
    readinessProbe: null
    resources:
      $patch: replace
      requests: {cpu: 50m}
