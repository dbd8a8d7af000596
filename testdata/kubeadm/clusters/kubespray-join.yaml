apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  file: {kubeConfigPath: /root/discovery.yaml}
  tlsBootstrapToken: TOKEN
caCertPath: /etc/kubernetes/pki/ca.crt
patches: {directory: /root/patches}
