apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
dns: {imageTag: v1.8.4}
controlPlaneEndpoint: api.lab.test:6443
featureGates: {ControlPlaneKubeletLocalMode: true}
networking: {podSubnet: 10.244.0.0/16}
etcd:
  local: {imageTag: 3.5.16-0}
apiServer:
  extraArgs:
  # With no webhook, the API server takes any text here.
  - {name: audit-webhook-version, value: "it's \"two\"  words\n$HOME ${HOME} $$ $(HOME) `id` \\n %h"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {}
nodeRegistration:
  kubeletExtraArgs:
  - {name: provider-id, value: "it's \"two\"  words\n$HOME ${HOME} $$ $(HOME) `id` \\n %h"}
