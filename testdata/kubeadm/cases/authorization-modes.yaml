# The user's authorizers replace the default ones.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
apiServer:
  extraArgs: [{name: authorization-mode, value: "Node,Webhook,RBAC"}]
