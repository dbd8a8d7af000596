# Flags that move the probes.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
apiServer:
  extraArgs: [{name: bind-address, value: 0.0.0.0}]
controllerManager:
  extraArgs: [{name: bind-address, value: 0.0.0.0}]
scheduler:
  extraArgs: [{name: bind-address, value: 10.77.0.11}]
