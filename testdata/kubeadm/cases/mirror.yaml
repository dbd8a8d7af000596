# Every image from a mirror.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
imageRepository: mirror.lab.test:5000/k8s
