nodes:
  - {address: 10.77.0.11, hostname_override: cp1, role: [controlplane]}
  - {address: 10.77.0.12, hostname_override: cp2, role: [controlplane]}
  - {address: 10.77.0.21, role: [etcd]}
  - {address: w2, role: [etcd]}
  - {address: 10.77.0.23, hostname_override: w3, role: [etcd, worker], labels: {tier: front}}
services:
  kube-api: {service_cluster_ip_range: 10.96.0.0/12}
