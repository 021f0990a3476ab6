# Servers with TLS and ACLs. Create the Secrets in the release's namespace first:
#   kubectl create secret generic consul-ca --from-file=tls.crt=consul-agent-ca.pem
#   kubectl create secret generic consul-token --from-file=token=sync.token
#   kubectl create secret tls consul-client --cert=client.pem --key=client-key.pem
global:
  tls:
    enabled: true
    caCert:
      secretName: consul-ca

externalServers:
  enabled: true
  hosts: [consul.example.com]
  grpcPort: 8503
  tlsServerName: server.dc1.consul

syncCatalog:
  aclSyncToken:
    secretName: consul-token
    secretKey: token
  # Only for servers with verify_incoming.
  clientCert:
    secretName: consul-client
