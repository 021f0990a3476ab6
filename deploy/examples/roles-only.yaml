# For a team that holds only some namespaces: nothing cluster-wide is created or read.
# Roles can't grant Nodes, so NodePort Services are reported and not exported.
externalServers:
  enabled: true
  hosts: [consul.example.com]

syncCatalog:
  rbac:
    scope: namespaces
  k8sAllowNamespaces: [shop, billing]
  consulNodeName: k8s-shop
  # `auto` would have to read kube-system.
  ownerId: shop-production
