---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens:
- {token: abcdef.0123456789abcdef, description: first, ttl: 2h, groups: ["system:bootstrappers:blue"]}
nodeRegistration:
  taints: [{key: blue, value: dark, effect: PreferNoSchedule}]
