# Imports only, as consul-<name>, from servers that run as pods in another cluster.
# The kubeconfig must allow listing those pods, and this cluster must reach their addresses:
#   kubectl create secret generic consul-cluster --from-file=kubeconfig=servers.kubeconfig
externalServers:
  enabled: true
  hosts:
    - provider=k8s namespace=consul label_selector="app=consul,component in (server, voter)"
  kubeconfig:
    secretName: consul-cluster

syncCatalog:
  toConsul: false
  k8sPrefix: consul-
