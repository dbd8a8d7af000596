# Both families, IPv6 first.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: "fd00:96::/112,10.96.0.0/16", podSubnet: "fd00:244::/56,10.244.0.0/16"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: "fd00:77::11"}
