# Servers that listen elsewhere than kubeadm probes them.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
apiServer:
  extraArgs: [{name: bind-address, value: 127.0.0.1}, {name: secure-port, value: "7443"}]
controllerManager:
  extraArgs: [{name: secure-port, value: "11257"}]
scheduler:
  extraArgs: [{name: secure-port, value: "11259"}]
