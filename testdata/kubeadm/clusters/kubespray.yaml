apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
dns: {imageTag: v1.8.4}
controlPlaneEndpoint: 10.77.0.11:6443
networking: {podSubnet: 10.244.0.0/16}
etcd:
  external:
    endpoints: ["https://10.77.0.11:2379"]
    httpEndpoints: ["https://10.77.0.11:2479"]
    caFile: /srv/etcd/ca.crt
    certFile: /srv/etcd/member.crt
    keyFile: /srv/etcd/member.key
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{expires: "2099-01-01T00:00:00Z"}]
patches: {directory: /root/patches}
