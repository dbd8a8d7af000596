# A file of authorizers excludes the flag.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
apiServer:
  extraArgs: [{name: authorization-config, value: /etc/kubernetes/pki/authorization.yaml}]
