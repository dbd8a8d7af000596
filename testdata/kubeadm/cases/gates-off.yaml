# The gates that change files, turned off.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
controlPlaneEndpoint: api.lab.test
featureGates: {ControlPlaneKubeletLocalMode: false, NodeLocalCRISocket: false, RootlessControlPlane: false}
