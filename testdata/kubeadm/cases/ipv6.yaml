# IPv6 alone.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
controlPlaneEndpoint: "[fd00:77::200]:6443"
networking: {serviceSubnet: "fd00:96::/112", podSubnet: "fd00:244::/56"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: "fd00:77::11"}
