# Mounts that are new or replace a default one.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
apiServer:
  extraVolumes:
  - {name: audit, hostPath: /var/log/audit, mountPath: /audit, readOnly: false, pathType: DirectoryOrCreate}
  - {name: ca-certs, hostPath: /srv/trust, mountPath: /etc/ssl/certs, readOnly: true}
controllerManager:
  extraArgs: [{name: flex-volume-plugin-dir, value: /opt/flex}]
  extraVolumes: [{name: cloud, hostPath: /etc/cloud.conf, mountPath: /etc/cloud.conf, readOnly: true, pathType: File}]
scheduler:
  extraVolumes: [{name: extender, hostPath: /run/extender.sock, mountPath: /extender.sock, readOnly: true, pathType: Socket}]
