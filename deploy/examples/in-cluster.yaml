# Beside HashiCorp's chart, which runs the servers with TLS and manages their ACLs, and has its own sync off.
# Install into that release's namespace, then run the commands that doctor prints: docs/install.md has the steps.
global:
  # As in that release. Without a global.name there, it is <release>-consul.
  name: consul
  tls:
    enabled: true
  acls:
    manageSystemACLs: true

syncCatalog:
  imports:
    deny: ["*-sidecar-proxy"]
