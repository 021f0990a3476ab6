{{/* What consul-k8s's chart takes too, but is most likely a mistake. One on each line. */}}
{{- define "catalog-sync.warnings" -}}
{{- $global := .Values.global -}}
{{- $external := .Values.externalServers -}}
{{- $sync := .Values.syncCatalog -}}
{{- $known := list -}}
{{- range .Files.Get "files/value-kinds.yaml" | fromYaml }}{{ $known = concat $known . }}{{ end -}}
{{- include "catalog-sync.unknownKeys" (list "syncCatalog" $sync $known) -}}

{{- range without .Values.quotedFalse "syncCatalog.default" "global.logJSON" }}
{{ . }} is text, which is off here, but on in consul-k8s's chart. Write true or false without quotes.
{{- end -}}

{{- if include "catalog-sync.enabled" . -}}
  {{- if and (not $sync.toK8S) $sync.toK8s }}
syncCatalog.toK8s is true, but syncCatalog.toK8S is false, so nothing is imported. Remove one of them.
  {{- end -}}
  {{- if not (or $sync.toConsul (include "catalog-sync.imports" .)) }}
Both directions are off, so the pods are idle. Turn on syncCatalog.toConsul or syncCatalog.toK8S.
  {{- end -}}
  {{- if and $sync.cleanupNodeOnRemoval (not $sync.purge) (not (include "catalog-sync.seesCluster" .)) }}
syncCatalog.cleanupNodeOnRemoval does nothing, since Helm can't look into the cluster. Set syncCatalog.purge=true when it is time.
  {{- end -}}
  {{- if ne (empty $sync.aclSyncToken.secretName) (empty $sync.aclSyncToken.secretKey) }}
syncCatalog.aclSyncToken is ignored. Set both its secretName and its secretKey.
  {{- end -}}

  {{- if not $external.enabled -}}
    {{- $server := toString .Values.server.enabled -}}
    {{- $isOff := or (eq $server "false") (and (ne $server "true") (not $global.enabled)) -}}
    {{- if $external.hosts }}
externalServers.hosts is ignored until you set externalServers.enabled=true.
    {{- else if and $isOff (not (contains "-addresses" (toJson $sync.extraArgs))) }}
There are no Consul servers: {{ ternary "server" "global" (eq $server "false") }}.enabled is false, and the sync uses no client agent. Set externalServers.enabled=true and externalServers.hosts, or server.enabled=true if another release runs {{ include "catalog-sync.addresses" . | fromJsonArray | first }}.
    {{- end -}}
  {{- end -}}

  {{- with include "catalog-sync.vaultAnnotations" . | fromYaml -}}
    {{- if not (and (get . "vault.hashicorp.com/role") $global.tls.caCert.secretName) }}
The Vault agent can't fetch the CA. Set global.secretsBackend.vault.consulCARole, and the CA's path in global.tls.caCert.secretName.
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* Takes a group's path, the group, and the paths of all values. */}}
{{- define "catalog-sync.unknownKeys" -}}
{{- $parent := first . -}}
{{- $known := last . -}}
{{- range $key, $value := index . 1 -}}
  {{- $path := printf "%s.%s" $parent $key -}}
  {{- if has $path $known -}}
  {{- else if and (kindIs "map" $value) (contains (printf " %s." $path) (print " " (join " " $known))) -}}
    {{- include "catalog-sync.unknownKeys" (list $path $value $known) -}}
  {{- else }}
{{ $path | replace "\n" " " }} is unknown, and is ignored. The nearest key is {{ include "catalog-sync.nearestKey" (list $parent $key $known) }}.
  {{- end -}}
{{- end -}}
{{- end }}

{{/*
Takes a key's parent, the key, and the paths of all values. The value or group whose last part, or last two, share most
pairs of letters with the key wins. Among near equals, the one beside the key does.
*/}}
{{- define "catalog-sync.nearestKey" -}}
{{- $parent := first . -}}
{{- $typed := index . 1 | lower | trunc 64 | replace "_" "" | replace "-" "" | replace "." "" | printf "^%s$" -}}
{{- $best := "" -}}
{{- $bestScore := -1 -}}
{{- range last . -}}
  {{- $parts := splitList "." . -}}
  {{- range $index, $part := $parts -}}
    {{- $above := slice $parts 0 $index -}}
    {{- range $name := list $part (print (last $above | default "") $part) -}}
      {{- $name = printf "^%s$" (lower $name) -}}
      {{- $shared := 0 -}}
      {{- range until (int (sub (len $typed) 1)) -}}
        {{- if contains (substr . (int (add . 2)) $typed) $name }}{{ $shared = add1 $shared }}{{ end -}}
      {{- end -}}
      {{- $score := div (mul $shared 200) (sub (add (len $typed) (len $name)) 2) -}}
      {{- if eq (join "." $above) $parent }}{{ $score = add $score 10 }}{{ else if eq (first $parts) "syncCatalog" }}{{ $score = add1 $score }}{{ end -}}
      {{- if gt $score $bestScore }}{{ $best = append $above $part | join "." }}{{ $bestScore = $score }}{{ end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{ $best }}
{{- end }}
