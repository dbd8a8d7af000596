# Longer RSA keys. An external etcd keeps their number down.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: RSA-3072
etcd:
  external:
    endpoints: ["http://10.77.0.31:2379"]
