# Values that YAML or the kubelet could take for something else.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
apiServer:
  extraArgs:
  - {name: oidc-username-prefix, value: "it's \"a\": b #c\nd"}
  - {name: oidc-groups-prefix, value: "$$ $(UNSET) $HOME"}
  extraEnvs: [{name: ANSWER, value: "no"}, {name: OCTAL, value: "0755"}, {name: TIME, value: "12:30"}]
