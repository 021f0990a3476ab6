{{- include "catalog-sync.readValues" . }}
{{- $sync := .Values.syncCatalog }}
{{- if and (include "catalog-sync.enabled" .) $sync.rbac.create }}
{{- $qualified := include "catalog-sync.qualifiedName" . }}

{{- include "catalog-sync.grant" (dict "root" . "name" (include "catalog-sync.name" .) "namespace" .Release.Namespace "rules" (include "catalog-sync.releaseRules" .)) }}

{{- $importNamespace := include "catalog-sync.importNamespace" . }}
{{- if and (include "catalog-sync.imports" .) (ne $importNamespace .Release.Namespace) }}
  {{- include "catalog-sync.grant" (dict "root" . "name" (include "catalog-sync.importRole" .) "namespace" $importNamespace "rules" (include "catalog-sync.importRules" .)) }}
{{- end }}

{{- if $sync.toConsul }}
  {{- $exports := dict "root" . "name" (print $qualified ":exports") "rules" (include "catalog-sync.exportRules" .) }}
  {{- if eq $sync.rbac.scope "cluster" }}
    {{- include "catalog-sync.grant" $exports }}
  {{- else }}
    {{- range include "catalog-sync.allowedNamespaces" . | fromJsonArray }}
      {{- include "catalog-sync.grant" (set $exports "namespace" .) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- /* Whoever writes slices can steer traffic, so this is never granted more widely than it is used. */}}
{{- range concat (include "catalog-sync.intoNamespaces" . | fromJsonArray) (include "catalog-sync.formerNamespaces" . | fromJsonArray) }}
  {{- $imports := dict "root" $ "name" (print $qualified ":imports") "rules" (include "catalog-sync.declaredImportRules" $) }}
  {{- include "catalog-sync.grant" (eq . "*" | ternary dict (dict "namespace" .) | merge $imports) }}
{{- end }}

{{- $serverNamespaces := list }}
{{- range include "catalog-sync.addresses" . | fromJsonArray }}
  {{- if include "catalog-sync.searchesThisCluster" . }}
    {{- $namespace := regexFind `\snamespace="?[a-z0-9-]+` . | splitList "=" | last | trimPrefix `"` | default "default" }}
    {{- $serverNamespaces = append $serverNamespaces $namespace }}
  {{- end }}
{{- end }}
{{- range uniq $serverNamespaces }}
  {{- include "catalog-sync.grant" (dict "root" $ "name" (print $qualified ":servers") "namespace" . "rules" `- {apiGroups: [""], resources: [pods], verbs: [list]}`) }}
{{- end }}
{{- end }}
