nodes:
  - {address: 10.77.0.11, hostname_override: cp1, role: [controlplane, worker]}
prefix_path: /opt/rke
services:
  etcd:
    external_urls: ["https://10.77.0.11:2379"]
    path: /shop
  kube-api:
    service_node_port_range: 20000-21000
    always_pull_images: true
    secrets_encryption_config: {enabled: true}
    audit_log: {enabled: true}
    event_rate_limit: {enabled: true}
authentication:
  strategy: x509|webhook
  sans: [api.example]
  webhook:
    config_file: |
      apiVersion: v1
      kind: Config
      clusters: [{name: hook, cluster: {server: "http://127.0.0.1:8088/cgi-bin/review"}}]
      users: [{name: api, user: {}}]
      contexts: [{name: hook, context: {cluster: hook, user: api}}]
      current-context: hook
cloud_provider:
  name: external
  customCloudProvider: |
    [Global]
    region = north
