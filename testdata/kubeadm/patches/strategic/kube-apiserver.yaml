metadata:
  annotations: {lab.test/patched: strategic}
spec:
  containers:
  - name: kube-apiserver
    resources:
      limits: {memory: 2Gi}
    env: [{name: PATCHED, value: "yes"}]
    volumeMounts:
    - {name: scratch, mountPath: /scratch}
    - {mountPath: /etc/ssl/certs, $patch: delete}
  volumes:
  - {name: scratch, emptyDir: {medium: Memory}}
  - {name: ca-certs, $patch: delete}
