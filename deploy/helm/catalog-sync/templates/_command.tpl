{{/* The flags of the daemon and the cleanup Job, as items of a YAML list. Empty settings are left out. */}}
{{- define "catalog-sync.flags" -}}
{{- $global := .Values.global -}}
{{- $sync := .Values.syncCatalog -}}
{{- $imports := not (empty (include "catalog-sync.imports" .)) -}}
{{- $importNamespace := include "catalog-sync.importNamespace" . -}}
{{- $flags := dict
  "addresses" (include "catalog-sync.addresses" . | fromJsonArray)
  "to-consul" $sync.toConsul
  "to-k8s" $imports
  "consul-domain" $global.domain
  "consul-k8s-tag" $sync.k8sTag
  "consul-node-name" $sync.consulNodeName
  "consul-write-interval" $sync.consulWriteInterval
  "removal-limit" (include "catalog-sync.removalLimit" .)
  "heartbeat" (include "catalog-sync.heartbeat" .)
  "k8s-write-namespace" $importNamespace
  "leader-elect" true
  "leader-elect-namespace" (ternary "" .Release.Namespace (eq $importNamespace .Release.Namespace))
  "leader-elect-lease-name" (include "catalog-sync.name" .)
  "leader-elect-lease-duration" $sync.leaseDuration
  "log-level" ($sync.logLevel | default $global.logLevel | default "" | trim | lower)
  "log-json" $global.logJSON
  "metrics-port" (include "catalog-sync.metricsPort" .)
  "metrics-path" (include "catalog-sync.metricsPath" .)
-}}
{{- if $sync.toConsul -}}
  {{- $flags = merge $flags (dict
    "k8s-default-sync" $sync.default
    "allow-k8s-namespace" (include "catalog-sync.allowedNamespaces" . | fromJsonArray)
    "deny-k8s-namespace" $sync.k8sDenyNamespaces
    "k8s-service-selector" $sync.k8sServiceSelector
    "consul-service-prefix" $sync.consulPrefix
    "add-k8s-namespace-suffix" $sync.addK8SNamespaceSuffix
    "consul-node-shards" (int $sync.consulNodeShards)
    "sync-clusterip-services" $sync.syncClusterIPServices
    "sync-lb-services-endpoints" $sync.syncLoadBalancerEndpoints
    "balancer-health" $sync.balancerHealth
    "node-port-sync-type" $sync.nodePortSyncType
    "enable-ingress" $sync.ingress.enabled
    "enable-gateway-api" (or $sync.gatewayAPI.enabled "")
    "readiness-gates" (or $sync.readinessGates "")
    "export-allow" $sync.exports.allow
    "export-deny" $sync.exports.deny
    "export-share" $sync.exports.share
    "loadBalancer-ips" (and (or $sync.ingress.enabled $sync.gatewayAPI.enabled) $sync.ingress.loadBalancerIPs)
  ) -}}
{{- end -}}
{{- if and $sync.toConsul (kindIs "bool" $sync.consulMultiport) -}}
  {{- $_ := set $flags "consul-multiport" $sync.consulMultiport -}}
{{- end -}}
{{- if $imports -}}
  {{- $flags = merge $flags (dict
    "k8s-service-prefix" $sync.k8sPrefix
    "import-tag" $sync.imports.tags
    "import-allow" $sync.imports.allow
    "import-deny" $sync.imports.deny
    "import-endpoints" ($sync.imports.endpoints | default "")
    "import-into-namespace" (include "catalog-sync.intoNamespaces" . | fromJsonArray)
    "import-former-namespace" (include "catalog-sync.formerNamespaces" . | fromJsonArray)
    "import-allow-cidr" $sync.imports.allowCIDRs
    "import-deny-cidr" $sync.imports.denyCIDRs
  ) -}}
{{- end -}}
{{- if $global.enableConsulNamespaces -}}
  {{- $flags = merge $flags (dict
    "enable-namespaces" true
    "consul-destination-namespace" $sync.consulNamespaces.consulDestinationNamespace
    "enable-k8s-namespace-mirroring" $sync.consulNamespaces.mirroringK8S
    "k8s-namespace-mirroring-prefix" $sync.consulNamespaces.mirroringK8SPrefix
    "consul-cross-namespace-acl-policy" (ternary "cross-namespace-policy" "" $global.acls.manageSystemACLs)
  ) -}}
{{- end -}}
{{- range $flag, $setting := $flags -}}
  {{- range ternary $setting (list $setting) (kindIs "slice" $setting) -}}
    {{- if or . (kindIs "bool" .) }}
{{- /* The kubelet expands $(NAME) in arguments, and reads $$ as $. */}}
- {{ printf "-%s=%v" $flag . | replace "$" "$$" | quote }}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- if $sync.toConsul }}
{{- /* An empty ID is passed too, since the binary's default is `auto`. */}}
- {{ printf "-owner-id=%s" ($sync.ownerId | default "") | replace "$" "$$" | quote }}
{{- end -}}
{{- range $sync.extraArgs }}
- {{ quote . }}
{{- end -}}
{{- end }}

{{/* How to reach the servers and prove who we are, as items of a container's `env`. */}}
{{- define "catalog-sync.env" -}}
{{- $global := .Values.global -}}
{{- $external := .Values.externalServers -}}
{{- $secrets := include "catalog-sync.secrets" . | fromYaml -}}
{{- $partition := ternary $global.adminPartitions.name "" $global.adminPartitions.enabled -}}
{{- $env := dict
  "CONSUL_HTTP_PORT" (include "catalog-sync.httpPort" .)
  "CONSUL_GRPC_PORT" (ternary (int $external.grpcPort) 8502 $external.enabled)
  "CONSUL_SKIP_SERVER_WATCH" (and $external.enabled $external.skipServerWatch)
  "CONSUL_DATACENTER" $global.datacenter
  "CONSUL_PARTITION" $partition
  "CONSUL_API_TIMEOUT" $global.consulAPITimeout
  "CONSUL_USE_TLS" $global.tls.enabled
  "CONSUL_TLS_SERVER_NAME" (and $global.tls.enabled $external.enabled $external.tlsServerName)
  "CONSUL_CACERT_FILE" (get (dict "secret" "/consul/ca/tls.crt" "vault" "/vault/secrets/serverca.crt") (include "catalog-sync.caSource" .))
  "CONSUL_CLIENT_CERT" (and $secrets.client "/consul/client/tls.crt")
  "CONSUL_CLIENT_KEY" (and $secrets.client "/consul/client/tls.key")
  "CONSUL_ACL_TOKEN_FILE" (and $secrets.acl "/consul/acl/token")
-}}
{{- $method := .Values.syncCatalog.authMethod.name -}}
{{- $datacenter := .Values.syncCatalog.authMethod.datacenter -}}
{{- if and $global.acls.manageSystemACLs (not $method) -}}
  {{- $method = printf "%s-k8s-component-auth-method" (include "catalog-sync.consulName" .) -}}
  {{- $datacenter = $global.datacenter -}}
  {{- if and $global.enableConsulNamespaces $global.federation.enabled $global.federation.primaryDatacenter -}}
    {{- $method = printf "%s-%s" $method ($global.datacenter | default "dc1") -}}
    {{- $datacenter = $global.federation.primaryDatacenter -}}
  {{- end -}}
{{- end -}}
{{- if $method -}}
  {{- $env = merge $env (dict
    "CONSUL_LOGIN_AUTH_METHOD" $method
    "CONSUL_LOGIN_DATACENTER" $datacenter
    "CONSUL_LOGIN_PARTITION" $partition
    "CONSUL_LOGIN_META" (printf "component=sync-catalog,pod=%s/$(POD_NAME)" .Release.Namespace)
  ) -}}
{{- end -}}
{{- /* Server-side apply refuses a name that stands twice, so `extraEnv` replaces ours. */ -}}
{{- range .Values.syncCatalog.extraEnv }}{{ $_ := unset $env .name }}{{ end -}}
- name: POD_NAME
  valueFrom: {fieldRef: {fieldPath: metadata.name}}
{{- range $name, $value := $env }}
{{- if $value }}
- {name: {{ $name }}, value: {{ quote $value }}}
{{- end }}
{{- end }}
{{- with .Values.syncCatalog.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* The Secrets to mount, by their folder under /consul. */}}
{{- define "catalog-sync.secrets" -}}
{{- $tls := .Values.global.tls -}}
{{- $external := .Values.externalServers -}}
{{- if eq (include "catalog-sync.caSource" .) "secret" }}
ca:
  secretName: {{ $tls.caCert.secretName | default (printf "%s-ca-cert" (include "catalog-sync.consulName" .)) | quote }}
  items: [{key: {{ $tls.caCert.secretKey | default "tls.crt" | quote }}, path: tls.crt}]
{{- end }}
{{- with .Values.syncCatalog.clientCert.secretName }}
client:
  secretName: {{ quote . }}
  items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
{{- end }}
{{- with and .Values.syncCatalog.aclSyncToken.secretKey .Values.syncCatalog.aclSyncToken.secretName }}
acl:
  secretName: {{ quote . }}
  items: [{key: {{ quote $.Values.syncCatalog.aclSyncToken.secretKey }}, path: token}]
{{- end }}
{{- with $external.kubeconfig.secretName }}
kubeconfig:
  secretName: {{ quote . }}
  items: [{key: {{ quote $external.kubeconfig.secretKey }}, path: config}]
{{- end }}
{{- end }}
