# Every timeout; the first sets the startup probes.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
timeouts:
  controlPlaneComponentHealthCheck: 1m35s
  kubeletHealthCheck: 1m
  kubernetesAPICall: 20s
  etcdAPICall: 30s
  tlsBootstrap: 2m
  discovery: 3m
  upgradeManifests: 4m
