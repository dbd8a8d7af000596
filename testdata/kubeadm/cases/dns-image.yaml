# An old CoreDNS from the default registry, and the rest from a mirror.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
imageRepository: mirror.lab.test/k8s
dns: {imageRepository: registry.k8s.io, imageTag: v1.8.4, disabled: false}
proxy: {disabled: false}
