# An external etcd without TLS.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
etcd:
  external:
    endpoints: ["http://10.77.0.31:2379"]
