{{/*
Brings .Values into one form, in place: switches become booleans, numbers in place of text become text, and every group
exists. `quotedFalse` lists the switches that were "false" as text. Each template calls this first, since Helm promises
no order among them.
*/}}
{{- define "catalog-sync.readValues" -}}
{{- $quotedFalse := .Values.quotedFalse | default list -}}
{{- range $kind, $paths := .Files.Get "files/value-kinds.yaml" | fromYaml -}}
  {{- range $path := $paths -}}
    {{- $group := $.Values -}}
    {{- range splitList "." $path | initial -}}
      {{- if not (kindIs "map" (index $group .)) }}{{ $_ := set $group . dict }}{{ end -}}
      {{- $group = index $group . -}}
    {{- end -}}
    {{- $key := splitList "." $path | last -}}
    {{- $value := index $group $key -}}
    {{- if hasPrefix "switch" $kind -}}
      {{- $word := ternary "" (toString $value | trim | lower) (kindIs "invalid" $value) -}}
      {{- $isQuotedFalse := and (kindIs "string" $value) (has $word (list "false" "no" "off")) -}}
      {{- $word = get (dict "yes" "true" "on" "true" "no" "false" "off" "false") $word | default $word -}}
      {{- if or (has $word (list "true" "false")) (and (eq $word "") (eq $kind "switch")) -}}
        {{- $_ := set $group $key (eq $word "true") -}}
      {{- else if eq $word "" -}}
        {{- $_ := unset $group $key -}}
      {{- else if and (eq $word "-") (eq $kind "switchOrGlobal") -}}
        {{- $_ := set $group $key $word -}}
      {{- else -}}
        {{- fail (printf "%s is %q. Set it to true or false." $path $value) -}}
      {{- end -}}
      {{- if $isQuotedFalse }}{{ $quotedFalse = append $quotedFalse $path }}{{ end -}}
    {{- else if and (eq $kind "text") (not (kindIs "invalid" $value)) -}}
      {{- $_ := set $group $key (include "catalog-sync.text" $value) -}}
    {{- else if and (eq $kind "texts") $value -}}
      {{- $texts := list -}}
      {{- range $value }}{{ $texts = append $texts (include "catalog-sync.text" .) }}{{ end -}}
      {{- $_ := set $group $key $texts -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- $_ := set .Values "quotedFalse" $quotedFalse -}}
{{- end }}

{{/* `false` is unset, as in consul-k8s's chart. toString would write 1234567 as 1.234567e+06. */}}
{{- define "catalog-sync.text" -}}
{{- if kindIs "string" . }}{{ . }}{{ else if ne (toJson .) "false" }}{{ toJson . }}{{ end -}}
{{- end }}
