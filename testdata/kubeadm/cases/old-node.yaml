# The older API's settings of the node, with an external etcd whose files are in the PKI folder.
apiVersion: kubeadm.k8s.io/v1beta3
kind: ClusterConfiguration
kubernetesVersion: RELEASE
featureGates: {PublicKeysECDSA: true}
etcd:
  external:
    endpoints: ["https://etcd.lab.test:2379"]
    caFile: /etc/kubernetes/pki/outside/ca.crt
    certFile: /etc/kubernetes/pki/outside/client.crt
    keyFile: /etc/kubernetes/pki/outside/client.key
---
apiVersion: kubeadm.k8s.io/v1beta3
kind: InitConfiguration
certificateKey: 00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff
skipPhases: [preflight]
patches: {directory: /root/inputs/patches/merge}
localAPIEndpoint: {advertiseAddress: 10.77.0.11, bindPort: 8443}
bootstrapTokens:
- {token: abcdef.0123456789abcdef, description: first, ttl: 0s, usages: [authentication]}
- {token: ghijkl.0123456789abcdef, groups: ["system:bootstrappers:old"]}
nodeRegistration:
  name: old
  criSocket: /run/containerd/containerd.sock
  taints: [{key: old, value: very, effect: NoExecute, timeAdded: "2020-01-01T00:00:00Z"}]
  ignorePreflightErrors: [NumCPU]
  imagePullPolicy: Always
  kubeletExtraArgs: {node-ip: 10.77.0.11, provider-id: "kind://lab/old", node-labels: ""}
