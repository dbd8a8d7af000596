# Every name that ends up in a certificate or a kubeconfig.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
clusterName: blue
networking: {dnsDomain: blue.test}
apiServer:
  certSANs: [api.blue.test, "*.api.blue.test", 10.77.0.200, "fd00:77::200", kubernetes]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration: {name: first.blue.test}
