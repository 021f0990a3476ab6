# One of two clusters on one Consul; two-clusters-west.yaml is the other.
# Each has its own node, so each removes only its own instances, and a Service that runs in both is one
# Consul service. Each has its own tag, so each imports the services that only the other runs.
# A cluster that dies gives way to the other after two minutes.
externalServers:
  enabled: true
  hosts: [consul.example.com]

syncCatalog:
  consulNodeName: k8s-east
  k8sTag: k8s-east
