apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
dns: {imageTag: v1.8.4}
clusterName: mk
certificatesDir: /var/lib/minikube/certs
controlPlaneEndpoint: 10.77.0.11:8443
etcd:
  local: {imageTag: 3.5.16-0, dataDir: /var/lib/minikube/etcd}
controllerManager:
  extraArgs: [{name: leader-elect, value: "false"}]
scheduler:
  extraArgs: [{name: leader-elect, value: "false"}]
networking: {dnsDomain: cluster.local, podSubnet: 10.244.0.0/16, serviceSubnet: 10.96.0.0/12}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 10.77.0.11, bindPort: 8443}
bootstrapTokens: [{ttl: 24h0m0s, usages: [signing, authentication]}]
nodeRegistration: {name: minikube, taints: []}
