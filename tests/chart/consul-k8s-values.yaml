# What a user of consul-k8s's chart might have, with its other components.
global:
  name: consul
  enabled: false
  datacenter: dc1
  logJSON: true
  image: hashicorp/consul:1.21.5
  extraLabels: {team: platform}
  gossipEncryption: {autoGenerate: true}
  tls: {enabled: true, enableAutoEncrypt: true, verify: true}
  acls:
    manageSystemACLs: true
    bootstrapToken: {secretName: bootstrap, secretKey: token}
  metrics: {enabled: true, agentMetricsRetentionTime: 1m}
server: {enabled: false, replicas: 3}
connectInject: {enabled: true}
ui: {enabled: true}
externalServers:
  enabled: true
  hosts: [consul.example.com]
  tlsServerName: server.dc1.consul
  k8sAuthMethodHost: https://kubernetes.example.com
syncCatalog:
  enabled: true
  default: false
  toK8S: true
  k8sPrefix: vm-
  consulPrefix: kube-
  addK8SNamespaceSuffix: false
  nodePortSyncType: InternalOnly
  consulWriteInterval: 10s
  ingress: {enabled: true}
  metrics: {enabled: "-", port: "20400", path: null}
  aclSyncToken: {secretName: null, secretKey: null}
  nodeSelector: |
    kubernetes.io/os: linux
  tolerations: |
    - key: dedicated
      operator: Exists
  affinity: |
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 1
          preference: {matchExpressions: [{key: pool, operator: Exists}]}
  annotations: |
    example.com/release: {{ .Release.Name }}
  serviceAccount:
    annotations: |
      example.com/role: sync
