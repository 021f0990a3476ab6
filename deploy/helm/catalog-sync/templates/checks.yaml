{{- /* Renders nothing. Refuses what values.schema.json can't, and says how to put it right. */ -}}
{{- include "catalog-sync.readValues" . }}
{{- $global := .Values.global }}
{{- $external := .Values.externalServers }}
{{- $sync := .Values.syncCatalog }}
{{- if include "catalog-sync.enabled" . }}

{{- if not $sync.image }}
  {{- fail "syncCatalog.image is empty. Build the image with scripts/image or the Dockerfile, push it to your registry and set syncCatalog.image to its name." }}
{{- end }}
{{- if contains "hashicorp/consul-k8s-control-plane" $sync.image }}
  {{- fail "syncCatalog.image is consul-k8s's image, which this chart can't run. Set it to your catalog-sync image." }}
{{- end }}

{{- if not (regexMatch "^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$" (include "catalog-sync.importNamespace" .)) }}
  {{- fail "syncCatalog.imports.namespace has to be the name of one namespace." }}
{{- end }}

{{- /* An ExternalName that is left behind still follows Consul, but endpoints don't. */}}
{{- $before := include "catalog-sync.runningImportNamespace" . }}
{{- if and $before (include "catalog-sync.imports" .) (ne $before (include "catalog-sync.importNamespace" .)) }}
  {{- range (lookup "v1" "Service" $before "").items }}
    {{- if and (dig "metadata" "annotations" "catalog-sync/consul-service" "" .) (ne .spec.type "ExternalName") }}
      {{- fail (printf "The import %s/%s has endpoints, which would stop following Consul once syncCatalog.imports.namespace changes. First upgrade with syncCatalog.imports.endpoints=false, or give the new namespace a release of its own." $before .metadata.name) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- if and $external.enabled (not $external.hosts) }}
  {{- fail "externalServers.enabled is set without servers. List them in externalServers.hosts." }}
{{- end }}
{{- if and $external.kubeconfig.secretName (not (contains "/consul/kubeconfig/" (include "catalog-sync.addresses" .))) }}
  {{- fail "No host uses externalServers.kubeconfig. Set externalServers.enabled, and add a host that starts with provider=k8s and has no kubeconfig= of its own." }}
{{- end }}

{{- if and $sync.aclSyncToken.secretName $sync.authMethod.name }}
  {{- fail "A login would leave the token unused. Remove either syncCatalog.aclSyncToken or syncCatalog.authMethod.name." }}
{{- end }}
{{- if and $sync.clientCert.secretName (not $global.tls.enabled) }}
  {{- fail "syncCatalog.clientCert needs TLS. Set global.tls.enabled=true." }}
{{- end }}
{{- if and $global.adminPartitions.enabled (not $global.enableConsulNamespaces) }}
  {{- fail "Admin partitions need Consul namespaces. Set global.enableConsulNamespaces=true." }}
{{- end }}

{{- if and $sync.toConsul (eq $sync.rbac.scope "namespaces") }}
  {{- if has "*" (include "catalog-sync.allowedNamespaces" . | fromJsonArray) }}
    {{- fail "Roles can't cover \"*\". With syncCatalog.rbac.scope=namespaces, name each namespace in syncCatalog.k8sAllowNamespaces." }}
  {{- end }}
  {{- if $sync.gatewayAPI.enabled }}
    {{- fail "Gateways and routes are read in the whole cluster, which Roles don't allow. Set syncCatalog.rbac.scope=cluster, or syncCatalog.gatewayAPI.enabled=false." }}
  {{- end }}
  {{- if eq (toString $sync.ownerId | trim | lower) "auto" }}
    {{- fail "The owner ID `auto` reads kube-system, which Roles don't allow. With syncCatalog.rbac.scope=namespaces, set syncCatalog.ownerId to a name of your own for this installation." }}
  {{- end }}
{{- end }}

{{- if and (eq $sync.rbac.scope "namespaces") (has "*" (include "catalog-sync.intoNamespaces" . | fromJsonArray)) }}
  {{- fail "Roles can't cover \"*\". With syncCatalog.rbac.scope=namespaces, name each namespace in syncCatalog.imports.intoNamespaces." }}
{{- end }}

{{- if has "*" (include "catalog-sync.formerNamespaces" . | fromJsonArray) }}
  {{- fail "syncCatalog.imports.formerNamespaces can't be \"*\". Name each namespace that still has slices." }}
{{- end }}

{{- if eq (include "catalog-sync.metricsPort" .) "8080" }}
  {{- fail "Port 8080 serves the probes. Choose another syncCatalog.metrics.port." }}
{{- end }}
{{- if and $sync.metrics.alerts.enabled (not $sync.metrics.serviceMonitor.enabled) (not $sync.metrics.alerts.selector) }}
  {{- fail "The alerts can't find this release's series. Set syncCatalog.metrics.serviceMonitor.enabled=true, or give your own labels in syncCatalog.metrics.alerts.selector." }}
{{- end }}
{{- range $key, $annotations := dict "syncCatalog.annotations" $sync.annotations "global.secretsBackend.vault.agentAnnotations" $global.secretsBackend.vault.agentAnnotations }}
  {{- with (include "catalog-sync.yaml" (list $ $annotations) | fromYaml).Error }}
    {{- fail (printf "Write %s as `key: value` lines: %s" $key .) }}
  {{- end }}
{{- end }}

{{- /* Helm would refuse too, but not say why the account exists. */}}
{{- if $sync.serviceAccount.create }}
  {{- $name := include "catalog-sync.serviceAccountName" . }}
  {{- $account := lookup "v1" "ServiceAccount" .Release.Namespace $name }}
  {{- $owner := dig "metadata" "annotations" "meta.helm.sh/release-name" .Release.Name $account }}
  {{- if and (ne $owner .Release.Name) (eq (dig "metadata" "labels" "component" "" $account) "sync-catalog") }}
    {{- fail (printf "The ServiceAccount %s belongs to the catalog sync of the release %s, and two syncs would fight. Upgrade that release with syncCatalog.cleanupNodeOnRemoval=false, then with syncCatalog.enabled=false. If both are meant to run, set syncCatalog.serviceAccount.name." $name $owner) }}
  {{- end }}
{{- end }}
{{- end }}

{{- /* Upgrading a consul-k8s release to this chart would delete its other components. */}}
{{- if and .Release.IsUpgrade (eq $sync.rbac.scope "cluster") }}
  {{- range list "server" "client" "connect-injector" "auth-method" }}
    {{- $account := lookup "v1" "ServiceAccount" $.Release.Namespace (printf "%s-%s" (include "catalog-sync.consulName" $) .) }}
    {{- if eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $account) $.Release.Name }}
      {{- fail (printf "The release %s also holds Consul's %s, which this upgrade would delete. Install this chart under another release name." $.Release.Name .) }}
    {{- end }}
  {{- end }}
{{- end }}
