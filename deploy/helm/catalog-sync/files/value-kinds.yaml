# Every value, by how it is read. Templates can read neither values.yaml nor its schema, so a test keeps this in step.
switch: [
  global.enabled, global.logJSON, global.tls.enabled, global.secretsBackend.vault.enabled, global.acls.manageSystemACLs,
  global.federation.enabled, global.enableConsulNamespaces, global.adminPartitions.enabled, global.metrics.enabled,
  global.openshift.enabled, externalServers.enabled, externalServers.useSystemRoots, externalServers.skipServerWatch,
  syncCatalog.toConsul, syncCatalog.default, syncCatalog.addK8SNamespaceSuffix, syncCatalog.syncClusterIPServices,
  syncCatalog.syncLoadBalancerEndpoints, syncCatalog.ingress.enabled,
  syncCatalog.ingress.loadBalancerIPs, syncCatalog.gatewayAPI.enabled, syncCatalog.consulNamespaces.mirroringK8S,
  syncCatalog.toK8S, syncCatalog.balancerHealth, syncCatalog.cleanupNodeOnRemoval, syncCatalog.purge,
  syncCatalog.readinessGates,
  syncCatalog.rbac.create, syncCatalog.serviceAccount.create, syncCatalog.podDisruptionBudget.enabled,
  syncCatalog.metrics.serviceMonitor.enabled, syncCatalog.metrics.alerts.enabled, syncCatalog.metrics.dashboard.enabled]
switchOrGlobal: [
  server.enabled, syncCatalog.enabled, syncCatalog.metrics.enabled]
switchOrUnset: [
  syncCatalog.toK8s, syncCatalog.consulMultiport, syncCatalog.imports.endpoints]
text: [
  nameOverride, fullnameOverride, global.name, global.domain, global.datacenter, global.tls.caCert.secretName,
  global.tls.caCert.secretKey, global.secretsBackend.vault.consulCARole, global.secretsBackend.vault.vaultNamespace,
  global.secretsBackend.vault.ca.secretName, global.secretsBackend.vault.ca.secretKey,
  global.federation.primaryDatacenter, global.adminPartitions.name, externalServers.tlsServerName,
  externalServers.kubeconfig.secretName, externalServers.kubeconfig.secretKey, syncCatalog.image,
  syncCatalog.k8sSourceNamespace, syncCatalog.k8sServiceSelector, syncCatalog.consulPrefix, syncCatalog.k8sTag,
  syncCatalog.consulNodeName, syncCatalog.ownerId, syncCatalog.consulNamespaces.consulDestinationNamespace,
  syncCatalog.consulNamespaces.mirroringK8SPrefix, syncCatalog.k8sPrefix, syncCatalog.imports.namespace,
  syncCatalog.aclSyncToken.secretName, syncCatalog.aclSyncToken.secretKey, syncCatalog.authMethod.name,
  syncCatalog.authMethod.datacenter, syncCatalog.clientCert.secretName, syncCatalog.serviceAccount.name,
  syncCatalog.priorityClassName, syncCatalog.metrics.alerts.selector]
texts: [
  syncCatalog.k8sAllowNamespaces, syncCatalog.k8sDenyNamespaces, syncCatalog.exports.allow, syncCatalog.exports.deny,
  syncCatalog.exports.share, syncCatalog.imports.tags, syncCatalog.imports.allow, syncCatalog.imports.deny,
  syncCatalog.imports.intoNamespaces, syncCatalog.imports.formerNamespaces, syncCatalog.imports.allowCIDRs,
  syncCatalog.imports.denyCIDRs, syncCatalog.extraArgs]
other: [
  global.logLevel, global.consulAPITimeout, global.imagePullSecrets, global.imagePullPolicy, global.extraLabels,
  global.secretsBackend.vault.agentAnnotations, externalServers.hosts, externalServers.httpsPort,
  externalServers.grpcPort, syncCatalog.consulNodeShards, syncCatalog.nodePortSyncType, syncCatalog.removalLimit,
  syncCatalog.heartbeat, syncCatalog.consulWriteInterval, syncCatalog.logLevel, syncCatalog.rbac.scope,
  syncCatalog.serviceAccount.annotations, syncCatalog.replicas, syncCatalog.leaseDuration,
  syncCatalog.topologySpreadConstraints, syncCatalog.nodeSelector, syncCatalog.affinity, syncCatalog.tolerations,
  syncCatalog.annotations, syncCatalog.extraLabels, syncCatalog.resources, syncCatalog.metrics.port,
  syncCatalog.metrics.path, syncCatalog.metrics.serviceMonitor.interval, syncCatalog.metrics.serviceMonitor.labels,
  syncCatalog.metrics.alerts.staleAfterSeconds, syncCatalog.metrics.alerts.labels, syncCatalog.metrics.dashboard.labels,
  syncCatalog.extraEnv, syncCatalog.extraVolumes, syncCatalog.extraVolumeMounts]
