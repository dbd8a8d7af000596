# Every setting of a local etcd.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: RELEASE
encryptionAlgorithm: ECDSA-P256
etcd:
  local:
    imageRepository: mirror.lab.test/etcd-io
    imageTag: 3.5.16-0
    dataDir: /srv/etcd
    serverCertSANs: [etcd.lab.test, 10.77.0.201]
    peerCertSANs: [peer.lab.test, "fd00:77::201"]
    extraArgs:
    - {name: snapshot-count, value: "500"}
    - {name: listen-metrics-urls, value: "http://0.0.0.0:2382"}
    - {name: advertise-client-urls, value: "https://etcd.lab.test:2379"}
