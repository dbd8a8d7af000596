# An etcd that has other names for two flags.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
etcd:
  local:
    imageTag: 3.6.4-0
    extraArgs: [{name: listen-metrics-urls, value: "https://127.0.0.1:2383,http://127.0.0.1:2381"}]
