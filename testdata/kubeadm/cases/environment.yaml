# Variables for each component, and a flag that uses one.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
apiServer:
  extraArgs: [{name: external-hostname, value: $(NODE)}]
  extraEnvs:
  - {name: GOGC, value: "50"}
  - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
controllerManager:
  extraEnvs: [{name: GOGC, value: "60"}, {name: GOMAXPROCS, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}]
scheduler:
  extraEnvs: [{name: GOGC, value: "70"}, {name: HOST, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}]
etcd:
  local:
    extraEnvs: [{name: ETCD_LOG_LEVEL, value: warn}, {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
