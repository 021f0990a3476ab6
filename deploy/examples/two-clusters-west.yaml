# The counterpart of two-clusters-east.yaml.
externalServers:
  enabled: true
  hosts: [consul.example.com]

syncCatalog:
  consulNodeName: k8s-west
  k8sTag: k8s-west
