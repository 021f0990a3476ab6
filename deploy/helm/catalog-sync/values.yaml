# Keys that consul-k8s's chart also has mean the same here, and the keys of its other components are ignored.

# -- Replaces `consul` in the Consul name `<release>-consul`. See `global.name`.
nameOverride: null
# -- Replaces the Consul name, and wins over `global.name`.
fullnameOverride: null

global:
  # -- Stands in for `syncCatalog.enabled` when that is "-".
  enabled: true
  # -- The Consul name: what consul-k8s's chart puts before its objects' names, `<release>-consul` unless set.
  # The defaults for the servers' address, the CA's Secret, the auth method and the ServiceAccount derive from it.
  name: null
  # -- Consul's DNS domain. An import points at `<name>.service.<domain>`, and a host under it is not exported.
  domain: consul
  # -- The datacenter to import from. Defaults to the servers' own, which is also used if they don't know this one.
  datacenter: null
  # -- trace, debug, info, warn or error.
  logLevel: info
  # -- Log one JSON object a line.
  logJSON: false
  # -- How long a plain request to Consul may take.
  consulAPITimeout: 5s
  # -- Secrets for pulling the image, as a list of `name: ...`.
  imagePullSecrets: []
  # -- Always, IfNotPresent or Never. Empty leaves it to Kubernetes.
  imagePullPolicy: ""
  # -- Labels for every object and pod.
  extraLabels: {}
  tls:
    # -- Talk to the servers over TLS.
    enabled: false
    caCert:
      # -- The Secret with the servers' CA. Defaults to `<Consul name>-ca-cert`.
      secretName: null
      # -- Its key. Defaults to `tls.crt`.
      secretKey: null
  secretsBackend:
    vault:
      # -- Have the Vault agent's injector fetch the CA. `global.tls.caCert.secretName` is then its path in Vault.
      enabled: false
      # -- The Vault role that may read the CA. It has to accept our ServiceAccount.
      consulCARole: ""
      # -- Vault Enterprise: the namespace of that role.
      vaultNamespace: ""
      # -- More annotations for the agent, as a map or a multi-line string.
      agentAnnotations: null
      ca:
        # -- A Secret with the CA of Vault's own certificate.
        secretName: ""
        # -- Its key.
        secretKey: ""
  acls:
    # -- Log in through the auth method that consul-k8s's chart set up. `doctor` prints the ACLs that this needs.
    manageSystemACLs: false
  federation:
    # -- With Consul namespaces and `manageSystemACLs`, log in at the primary datacenter.
    enabled: false
    # -- That datacenter.
    primaryDatacenter: null
  # -- Consul Enterprise: export into the namespaces that `syncCatalog.consulNamespaces` chooses.
  enableConsulNamespaces: false
  adminPartitions:
    # -- Consul Enterprise: work in an admin partition.
    enabled: false
    # -- That partition.
    name: default
  metrics:
    # -- The same as `syncCatalog.metrics.enabled`.
    enabled: false
  openshift:
    # -- Let OpenShift choose the user ID.
    enabled: false

server:
  # -- This chart runs no servers. With this off, and no `externalServers`, it warns that there are none.
  # "-" follows `global.enabled`.
  enabled: "-"

externalServers:
  # -- Use `hosts`. Otherwise the servers are `<Consul name>-server` in the release's namespace.
  enabled: false
  # -- Where the servers are. Each entry is an IP, a DNS name, `exec=COMMAND` or `provider=k8s ...`, and all are used.
  hosts: []
  # -- The servers' HTTP API port. Unset, it is 8501 with TLS and 8500 without.
  httpsPort: null
  # -- The servers' gRPC port. The sync also works when it is closed.
  grpcPort: 8502
  # -- The name in the servers' certificates, such as `server.dc1.consul`. Defaults to the host's name.
  tlsServerName: null
  # -- Trust the image's CA roots instead of `global.tls.caCert`.
  useSystemRoots: false
  # -- Use only `hosts`, and don't learn further servers from Consul.
  skipServerWatch: false
  kubeconfig:
    # -- A Secret with the kubeconfig of the cluster that runs the servers, for the `provider=k8s` hosts.
    # Without it they are looked up in this cluster.
    secretName: null
    # -- Its key.
    secretKey: kubeconfig

syncCatalog:
  # -- Run the sync. "-" follows `global.enabled`.
  enabled: true
  # -- Required: the image that you built from this project, with its tag.
  image: null

  # -- Export Kubernetes Services to Consul.
  toConsul: true
  # -- Export Services that have no `consul.hashicorp.com/service-sync` annotation.
  default: true
  # -- Namespaces to export from. "*" is all of them, and an empty list is none.
  k8sAllowNamespaces: ["*"]
  # -- Namespaces never to export from. This wins over the allow list.
  k8sDenyNamespaces: [kube-system, kube-public]
  # -- One namespace that replaces the allow list.
  k8sSourceNamespace: null
  # -- Export only the Services that match this label selector.
  k8sServiceSelector: null
  # -- Put before the name of every export.
  consulPrefix: null
  # -- Put `-<namespace>` after the name of every export.
  addK8SNamespaceSuffix: true
  # -- The tag that marks exports. Defaults to `k8s`.
  k8sTag: null
  # -- The Consul node that holds the exports. Give each cluster its own.
  consulNodeName: k8s-sync
  # -- Spread exports over this many nodes. Above 1, the token needs write on `node_prefix "<node>-shard-"`.
  consulNodeShards: 1
  # -- Claims the node and tag, so that a second cluster can't remove this one's exports.
  # `auto` is this cluster's own ID, and "" claims nothing.
  ownerId: auto
  # -- Export ClusterIP Services.
  syncClusterIPServices: true
  # -- Export a LoadBalancer Service's pods instead of its balancer.
  syncLoadBalancerEndpoints: false
  # -- Give balancer and external-IP instances a check that passes while any pod is ready.
  balancerHealth: true
  # -- Open the gate `catalog-sync/registered` of labelled pods once Consul has them. It grants rights on pods.
  readinessGates: false
  # -- The node address of a NodePort Service: ExternalFirst, ExternalOnly or InternalOnly.
  nodePortSyncType: ExternalFirst
  # -- Consul 1.22 and later: register all of a Service's ports on each instance, as `Ports`. Unset, that goes on once
  # any of our instances has them, as after consul-k8s 1.9. `false` removes them.
  consulMultiport: null
  ingress:
    # -- Export a Service that stands behind an Ingress under the Ingress's host.
    enabled: false
    # -- Use the address of the Ingress's balancer, or of the Gateway, instead of the host.
    loadBalancerIPs: false
  gatewayAPI:
    # -- Export a Service that stands behind a Gateway API route under the route's host.
    enabled: false
  exports:
    # -- Export only under names that match one of these patterns, such as `*-{namespace}`. Empty allows all.
    allow: []
    # -- Never export under names that match one of these patterns. This wins over `allow`.
    deny: []
    # -- Let Services of several namespaces share the names that match one of these patterns.
    share: []
  consulNamespaces:
    # -- The Consul namespace of every export, unless mirroring is on.
    consulDestinationNamespace: default
    # -- Export each Service into the Consul namespace that is named like its own.
    mirroringK8S: true
    # -- Put before each mirrored namespace's name.
    mirroringK8SPrefix: ""

  # -- Import Consul services.
  toK8S: true
  # -- Another spelling of `toK8S`.
  toK8s: null
  # -- Put before the name of every import.
  k8sPrefix: null
  imports:
    # -- The namespace that imports are made in, which has to exist. Defaults to the release's, where the Lease stays.
    namespace: null
    # -- Import only services that have one of these tags. Empty asks for no tag.
    tags: []
    # -- Import only names that match one of these patterns, with `*` as the wildcard. Empty allows all.
    allow: []
    # -- Never import names that match one of these patterns. This wins over `allow`.
    deny: []
    # -- Make each import a headless Service with EndpointSlices. Unset is off. `false` also grants the right to remove
    # the slices, which a switch back needs where Helm can't look into the cluster, as under Argo CD.
    endpoints: null
    # -- Namespaces whose Services may declare an import with `catalog-sync/import`, or `*` for all.
    intoNamespaces: []
    # -- Namespaces that were taken off `intoNamespaces`, and whose slices are to be removed. Unset, `helm upgrade` finds
    # them. Name them where Helm can't look into the cluster, as under Argo CD.
    formerNamespaces: null
    # -- Make endpoints only of addresses in these ranges. Empty allows all.
    allowCIDRs: []
    # -- Never make an endpoint of an address in these ranges. This wins over `allowCIDRs`.
    denyCIDRs: []

  # -- Hold the removals of a comparison that would take more names than this from one side, such as `30%` or `20`. A
  # pod that would hold at its start is not ready, so a mistaken upgrade stalls. Unset is 30%, and `100%` holds nothing.
  removalLimit: null
  # -- How long this cluster may be silent before its instances give way to passing ones elsewhere, such as `2m`. At
  # least 20s. It also makes this cluster watch the others. `auto` is 2m as soon as the token allows it; `off` is none.
  heartbeat: auto
  # -- How often things are compared again, 30s unless set. Changes cross at once, whatever this is.
  consulWriteInterval: null
  # -- Remove the exports and the imports when Helm uninstalls the release, or an upgrade turns `enabled` false.
  # It does nothing where Helm can't look into the cluster; use `purge` there.
  cleanupNodeOnRemoval: false
  # -- Stop the pods, and remove the exports and the imports now, with an ordinary Job. For `helm template` and Argo CD.
  purge: false
  # -- Replaces `global.logLevel`.
  logLevel: ""

  aclSyncToken:
    # -- A Secret with the ACL token. It is mounted as a file, so a new token needs no restart.
    secretName: null
    # -- Its key.
    secretKey: null
  authMethod:
    # -- Log in to this Consul auth method with the pod's ServiceAccount token.
    name: null
    # -- The datacenter to log in at. Defaults to the servers' own.
    datacenter: null
  clientCert:
    # -- A Secret with `tls.crt` and `tls.key`, for servers that verify their clients.
    secretName: null

  rbac:
    # -- Create the roles and bindings that the enabled features need.
    create: true
    # -- `cluster`, or `namespaces` for Roles alone, in the release's namespace and the allowed ones.
    scope: cluster
  serviceAccount:
    # -- Create the ServiceAccount.
    create: true
    # -- Its name. Defaults to `<Consul name>-sync-catalog`, which consul-k8s's auth method expects.
    name: null
    # -- Its annotations, as a map or a multi-line string.
    annotations: null

  # -- How many pods run. One holds the Lease and writes; the others stand by.
  replicas: 2
  # -- How long a standby waits for a leader that crashed.
  leaseDuration: 15s
  podDisruptionBudget:
    # -- With more than one replica, let a drain take one pod at a time.
    enabled: true
  # -- Replaces the default, which prefers different nodes and zones. A list or a multi-line string.
  topologySpreadConstraints: null
  # -- The pods' node selector, as a map or a multi-line string.
  nodeSelector: null
  # -- The pods' affinity, as a map or a multi-line string.
  affinity: null
  # -- The pods' tolerations, as a list or a multi-line string.
  tolerations: null
  # -- The pods' priority class.
  priorityClassName: ""
  # -- The pods' annotations, as a map or a multi-line string.
  annotations: null
  # -- More labels for the pods.
  extraLabels: null
  # -- Each pod's resources. A low CPU limit delays changes; memory grows with the number of instances.
  resources:
    requests: {cpu: 50m, memory: 50Mi}
    limits: {cpu: 500m, memory: 128Mi}

  metrics:
    # -- Put the `prometheus.io/*` scrape annotations on the pods. Metrics are served either way.
    enabled: false
    # -- The metrics port, 20300 unless set.
    port: null
    # -- The metrics path, `/metrics` unless set.
    path: null
    serviceMonitor:
      # -- Create a ServiceMonitor and its Service. Needs the Prometheus Operator.
      enabled: false
      # -- How often to scrape.
      interval: 30s
      # -- Labels by which your Prometheus selects ServiceMonitors.
      labels: {}
    alerts:
      # -- Create a PrometheusRule. Needs the Prometheus Operator.
      enabled: false
      # -- Label matchers for this release's series, such as `job="sync"`. Defaults to the ServiceMonitor's.
      selector: null
      # -- Alert when a direction has been out of step for this long. Keep it above `consulWriteInterval`.
      staleAfterSeconds: 300
      # -- Labels by which your Prometheus selects rules.
      labels: {}
    dashboard:
      # -- Create a ConfigMap with the Grafana dashboard.
      enabled: false
      # -- Labels by which Grafana's sidecar finds dashboards.
      labels: {grafana_dashboard: "1"}

  # -- More flags, one to an entry, for the pods and the cleanup Job. `$(NAME)` takes a variable's value.
  extraArgs: []
  # -- More variables, as in a container's `env`.
  extraEnv: []
  # -- More volumes, as in a pod's `volumes`.
  extraVolumes: []
  # -- Where to mount them, as in a container's `volumeMounts`.
  extraVolumeMounts: []
