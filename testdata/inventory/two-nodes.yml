nodes:
  - address: 203.0.113.11
    internal_address: 10.77.0.11
    hostname_override: cp1
    role: [controlplane, etcd, worker]
    labels: {zone: a, node-role.kubernetes.io/ingress: ""}
  - address: w1
    role: [worker]
    labels: {zone: b, node-restriction.kubernetes.io/team: shop}
    taints: [{key: spot, value: "true", effect: PreferNoSchedule}]
services:
  etcd:
    extra_args: {heartbeat-interval: 200, election-timeout: 2000}
    extra_binds: ["/tmp:/host-tmp:ro"]
  kube-api:
    extra_args: {enable-admission-plugins: "NodeRestriction,LimitPodHardAntiAffinityTopology"}
    extra_env: ["MOTTO=it's $(all) $$ \"text\""]
  kube-controller:
    extra_binds: ["/tmp:/host-tmp"]
  scheduler:
    extra_args: {v: 1}
  kubelet:
    cluster_domain: shop.local
    cluster_dns_server: 10.43.0.53
    extra_args: {max-pods: 77}
    extra_env: ["MOTTO=it's $(all) $$ \"text\""]
  kubeproxy:
    extra_args: {healthz-bind-address: "0.0.0.0:10356"}
    extra_binds: ["/tmp:/host-tmp:ro"]
    extra_env: ["MOTTO=it's $(all) $$ \"text\""]
addons: |
  apiVersion: v1
  kind: ConfigMap
  metadata: {name: inline}
addons_include: [addon.yaml]
