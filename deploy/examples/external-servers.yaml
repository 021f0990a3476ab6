# Both directions, with Consul servers outside the cluster that speak plain HTTP and have no ACLs.
externalServers:
  enabled: true
  # Every address of every name is used.
  hosts: [consul.example.com]

syncCatalog:
  imports:
    deny: ["*-sidecar-proxy"]
