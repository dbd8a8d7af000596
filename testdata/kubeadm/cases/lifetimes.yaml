# Other lifetimes, in another folder.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
certificatesDir: /srv/pki
certificateValidityPeriod: 36h30m
caCertificateValidityPeriod: 2000h
