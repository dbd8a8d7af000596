apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint:
  advertiseAddress: fd00:77::11
  bindPort: 8443
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.32.3
imageRepository: mirror.example:5000/k8s
certificatesDir: /srv/pki
networking:
  serviceSubnet: fd00:96::/112,10.96.0.0/16
  podSubnet: fd00:244::/56,10.244.0.0/16
apiServer:
  extraArgs:
  - {name: anonymous-auth, value: false}
  - {name: audit-log-path, value: /var/log/audit.log}
  - {name: oidc-username-prefix, value: "it's \"$$\"\n$(HOME)"}
  extraVolumes:
  - {name: audit, hostPath: /var/log/audit.log, mountPath: /var/log/audit.log, pathType: FileOrCreate}
scheduler:
  extraArgs:
  - {name: bind-address, value: "::"}
  extraEnvs:
  - {name: GOGC, value: 50}
