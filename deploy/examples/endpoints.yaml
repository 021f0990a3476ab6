# Imports that pods can call with no change to the cluster's DNS, and that teams can declare under names of their own.
externalServers:
  enabled: true
  hosts: [consul.example.com]

syncCatalog:
  toConsul: false
  imports:
    endpoints: true
    intoNamespaces: [checkout]
    deny: ["*-sidecar-proxy"]
    # The machines' networks. Nothing that is registered in Consul can then lead anywhere else.
    allowCIDRs: [192.0.2.0/24]
