# An external etcd whose files are in two folders.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
etcd:
  external:
    endpoints: ["https://10.77.0.31:2379", "https://[fd00:77::32]:2379"]
    caFile: /srv/trust/etcd.crt
    certFile: /srv/client/etcd.crt
    keyFile: /srv/client/private/etcd.key
