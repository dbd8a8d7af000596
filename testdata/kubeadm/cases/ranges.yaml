# Other ranges, and a node mask that makes a small one fit.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: 172.20.4.0/22, podSubnet: 10.9.0.0/26}
controllerManager:
  extraArgs: [{name: node-cidr-mask-size-ipv4, value: "28"}]
