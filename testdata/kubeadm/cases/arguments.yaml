# Flags that are new, replace a default, are empty or are repeated.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
apiServer:
  extraArgs:
  - {name: enable-admission-plugins, value: "NodeRestriction,AlwaysPullImages"}
  - {name: service-account-issuer, value: "https://z.lab.test"}
  - {name: service-account-issuer, value: "https://a.lab.test"}
  - {name: runtime-config, value: ""}
controllerManager:
  extraArgs: [{name: controllers, value: "*"}, {name: cluster-name, value: other}]
scheduler:
  extraArgs: [{name: leader-elect, value: "false"}, {name: v, value: "3"}]
