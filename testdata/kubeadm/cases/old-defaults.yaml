# The older API with nothing set.
apiVersion: kubeadm.k8s.io/v1beta3
kind: ClusterConfiguration
kubernetesVersion: RELEASE
featureGates: {PublicKeysECDSA: true}
