# Every setting of the node and of the run.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
dryRun: false
certificateKey: 00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff
skipPhases: [mark-control-plane]
bootstrapTokens:
- {token: abcdef.0123456789abcdef, description: first, ttl: 2h, usages: [authentication]}
- {token: ghijkl.0123456789abcdef, groups: ["system:bootstrappers:blue"]}
nodeRegistration:
  name: other
  criSocket: unix:///run/containerd/containerd.sock
  taints: [{key: blue, value: dark, effect: NoExecute, timeAdded: "2020-01-01T00:00:00Z"}]
  ignorePreflightErrors: [Swap]
  imagePullPolicy: Never
  imagePullSerial: false
  kubeletExtraArgs:
  - {name: node-labels, value: "a=b,lab.test/c=d"}
  - {name: pod-infra-container-image, value: "mirror.lab.test/pause:3"}
