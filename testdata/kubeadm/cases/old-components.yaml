# The older API's settings of the components.
apiVersion: kubeadm.k8s.io/v1beta3
kind: ClusterConfiguration
kubernetesVersion: RELEASE
featureGates: {PublicKeysECDSA: true}
clusterName: old
controlPlaneEndpoint: api.lab.test:443
certificatesDir: /srv/pki
imageRepository: mirror.lab.test/k8s
networking: {serviceSubnet: 10.100.0.0/16, podSubnet: 10.200.0.0/16, dnsDomain: old.test}
dns: {imageRepository: mirror.lab.test/dns, imageTag: v1.11.1}
apiServer:
  certSANs: [localhost, 127.0.0.1]
  timeoutForControlPlane: 7m
  extraArgs: {runtime-config: "", audit-log-maxage: "30"}
  extraVolumes: [{name: a, hostPath: /srv/a, mountPath: /a, readOnly: true, pathType: Directory}]
controllerManager:
  extraArgs: {enable-hostpath-provisioner: "true"}
  extraVolumes: [{name: b, hostPath: /srv/b, mountPath: /b, readOnly: false, pathType: FileOrCreate}]
scheduler:
  extraArgs: {profiling: "false"}
  extraVolumes: [{name: c, hostPath: /srv/c, mountPath: /c, readOnly: true, pathType: File}]
etcd:
  local:
    imageRepository: mirror.lab.test/etcd-io
    imageTag: 3.5.16-0
    dataDir: /srv/etcd
    extraArgs: {quota-backend-bytes: "4294967296"}
    serverCertSANs: [etcd.lab.test]
    peerCertSANs: [10.77.0.201]
