{{/* Settings that several values decide. The switches give "true" or nothing. */}}

{{- define "catalog-sync.enabled" -}}
{{- $enabled := .Values.syncCatalog.enabled -}}
{{- if or .Values.syncCatalog.purge (ternary .Values.global.enabled $enabled (eq (toString $enabled) "-")) }}true{{ end -}}
{{- end }}

{{/* Under `helm template` every lookup is empty, while a real list has fields even when it has no items. */}}
{{- define "catalog-sync.seesCluster" -}}
{{- if lookup "v1" "ServiceAccount" .Release.Namespace "" }}true{{ end -}}
{{- end }}

{{- define "catalog-sync.imports" -}}
{{- if and .Values.syncCatalog.toK8S (ne (toString .Values.syncCatalog.toK8s) "false") }}true{{ end -}}
{{- end }}

{{- define "catalog-sync.importNamespace" -}}
{{ .Values.syncCatalog.imports.namespace | default "" | trim | lower | default .Release.Namespace }}
{{- end }}

{{/* Where the servers' CA comes from: "vault", "secret" or nothing. */}}
{{- define "catalog-sync.caSource" -}}
{{- if and .Values.global.tls.enabled (not (and .Values.externalServers.enabled .Values.externalServers.useSystemRoots)) -}}
{{ ternary "vault" "secret" .Values.global.secretsBackend.vault.enabled }}
{{- end -}}
{{- end }}

{{- define "catalog-sync.httpPort" -}}
{{- $external := .Values.externalServers -}}
{{- $hasTLS := or .Values.global.tls.enabled (regexMatch `(?i)"https://` (include "catalog-sync.addresses" .)) -}}
{{ and $external.enabled $external.httpsPort | default (ternary 8501 8500 $hasTLS) | int }}
{{- end }}

{{/* A duration, "auto", or nothing while it is off. YAML reads `on` and `off` as booleans. */}}
{{- define "catalog-sync.heartbeat" -}}
{{- $word := .Values.syncCatalog.heartbeat | default "" | toString | trim | lower -}}
{{- if has $word (list "true" "on" "yes") }}auto{{ else if not (has $word (list "false" "off" "no")) }}{{ $word }}{{ end -}}
{{- end }}

{{- define "catalog-sync.metricsPort" -}}
{{ .Values.syncCatalog.metrics.port | default 20300 | int }}
{{- end }}

{{- define "catalog-sync.metricsPath" -}}
{{ .Values.syncCatalog.metrics.path | default "/metrics" }}
{{- end }}

{{/* The namespaces to export from, as a JSON list. */}}
{{- define "catalog-sync.allowedNamespaces" -}}
{{- with .Values.syncCatalog.k8sSourceNamespace -}}
{{ list . | toJson }}
{{- else -}}
{{ .Values.syncCatalog.k8sAllowNamespaces | default list | uniq | toJson }}
{{- end -}}
{{- end }}

{{/* As text, since 0 is a limit too. Empty when it is unset. */}}
{{- define "catalog-sync.removalLimit" -}}
{{- $limit := .Values.syncCatalog.removalLimit -}}
{{- if kindIs "string" $limit -}}
{{ trim $limit }}
{{- else if not (kindIs "invalid" $limit) -}}
{{ int $limit }}
{{- end -}}
{{- end }}

{{/* Where imports may be declared, as a JSON list. */}}
{{- define "catalog-sync.intoNamespaces" -}}
{{- $namespaces := list -}}
{{- if include "catalog-sync.imports" . -}}
  {{- range .Values.syncCatalog.imports.intoNamespaces -}}
    {{- $namespaces = append $namespaces (trim . | lower) -}}
  {{- end -}}
{{- end -}}
{{ ternary (list "*") (compact $namespaces | uniq) (has "*" $namespaces) | toJson }}
{{- end }}

{{/* The containers of the release that is being upgraded, as JSON. */}}
{{- define "catalog-sync.runningContainers" -}}
{{- if .Release.IsUpgrade -}}
{{ lookup "apps/v1" "Deployment" .Release.Namespace (include "catalog-sync.name" .) | dig "spec" "template" "spec" "containers" list | toJson }}
{{- end -}}
{{- end }}

{{/* The write namespace of the release that is being upgraded, if it imports. */}}
{{- define "catalog-sync.runningImportNamespace" -}}
{{- $containers := include "catalog-sync.runningContainers" . -}}
{{- if not (contains `"-to-k8s=false"` $containers) -}}
{{ regexFind `"-k8s-write-namespace=[a-z0-9-]+` $containers | splitList "=" | last }}
{{- end -}}
{{- end }}

{{/*
Where imports may no longer be declared and slices of ours are left, as a JSON list. The pods keep their rights there
until an upgrade finds the slices gone.
*/}}
{{- define "catalog-sync.formerNamespaces" -}}
{{- $allowed := include "catalog-sync.intoNamespaces" . | fromJsonArray -}}
{{- $named := .Values.syncCatalog.imports.formerNamespaces -}}
{{- $former := list -}}
{{- if or (not (include "catalog-sync.imports" .)) (has "*" $allowed) -}}
{{- else if kindIs "slice" $named -}}
  {{- range $named }}{{ $former = append $former (trim . | lower) }}{{ end -}}
{{- else -}}
  {{- $importers := list (include "catalog-sync.importNamespace" .) (include "catalog-sync.runningImportNamespace" .) | compact -}}
  {{- range regexFindAll `"-import-(into|former)-namespace=[a-z0-9*-]+` (include "catalog-sync.runningContainers" .) -1 -}}
    {{- $namespace := splitList "=" . | last -}}
    {{- if not (has $namespace $allowed) -}}
      {{- range (lookup "discovery.k8s.io/v1" "EndpointSlice" (trimPrefix "*" $namespace) "").items -}}
        {{- if has (dig "metadata" "labels" "catalog-sync/write-namespace" "" .) $importers -}}
          {{- $former = append $former .metadata.namespace -}}
        {{- end -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- range $allowed }}{{ $former = without $former . }}{{ end -}}
{{ compact $former | uniq | toJson }}
{{- end }}

{{/* Where the servers are, as a JSON list. */}}
{{- define "catalog-sync.addresses" -}}
{{- $addresses := list -}}
{{- if .Values.externalServers.enabled -}}
  {{- range .Values.externalServers.hosts -}}
    {{- $host := trim . -}}
    {{- if and $.Values.externalServers.kubeconfig.secretName (include "catalog-sync.searchesThisCluster" $host) -}}
      {{- $host = printf "%s kubeconfig=/consul/kubeconfig/config" $host -}}
    {{- end -}}
    {{- $addresses = append $addresses $host -}}
  {{- end -}}
{{- else -}}
  {{- $addresses = list (printf "%s-server.%s.svc" (include "catalog-sync.consulName" .) .Release.Namespace) -}}
{{- end -}}
{{ toJson $addresses }}
{{- end }}

{{/* Takes an address. Without a kubeconfig, `provider=k8s` lists pods with our ServiceAccount. */}}
{{- define "catalog-sync.searchesThisCluster" -}}
{{- if and (regexMatch `^provider="?k8s\b` .) (not (regexMatch `\skubeconfig=` .)) }}true{{ end -}}
{{- end }}

{{/*
Takes the root and a value that is either YAML or, as in consul-k8s's chart, a template in a string. That chart's two
helpers for names are renamed and not defined, since a definition would replace its own under a common parent chart.
*/}}
{{- define "catalog-sync.yaml" -}}
{{- $value := last . -}}
{{- if kindIs "string" $value -}}
{{ tpl (regexReplaceAll `\b(template|include)\s+"consul\.(name|fullname)"` $value `$1 "catalog-sync.consul.$2"`) (first .) | trim }}
{{- else if $value -}}
{{ toYaml $value }}
{{- end -}}
{{- end }}
