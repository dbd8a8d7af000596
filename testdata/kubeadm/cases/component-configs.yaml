# The user's own settings for the kubelet and kube-proxy.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
networking: {podSubnet: 10.244.0.0/16}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
clusterDNS: [169.254.20.10]
maxPods: 50
failSwapOn: false
healthzPort: 10250
evictionHard: {nodefs.available: 0%}
authentication: {anonymous: {enabled: true}}
serverTLSBootstrap: true
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
clusterCIDR: 10.245.0.0/16
conntrack: {maxPerCore: 0}
