apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  bootstrapToken:
    apiServerEndpoint: api.lab.test:6443
    token: capi00.0123456789abcdef
    caCertHashes: ["sha256:PIN"]
nodeRegistration:
  taints: [{key: node.cluster.x-k8s.io/uninitialized, effect: NoSchedule}]
