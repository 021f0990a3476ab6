{{/*
A role and its binding to our ServiceAccount. Takes root, name and rules (as text), and optionally
annotations and a namespace. Without a namespace it is cluster-wide.
*/}}
{{- define "catalog-sync.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) -}}
{{- $labels := include "catalog-sync.labels" (list .root dict) | fromYaml -}}
{{- $metadata := set (pick . "name" "namespace" "annotations") "labels" $labels }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote .name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "catalog-sync.serviceAccountName" .root | quote }}
    namespace: {{ quote .root.Release.Namespace }}
{{- end }}

{{- define "catalog-sync.releaseRules" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get, list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [update], resourceNames: [{{ include "catalog-sync.name" . }}]}
{{- if and (include "catalog-sync.imports" .) (eq (include "catalog-sync.importNamespace" .) .Release.Namespace) }}
{{- include "catalog-sync.importRules" . }}
{{- end }}
{{- end }}

{{/* The name of the Role that holds the next rules. */}}
{{- define "catalog-sync.importRole" -}}
{{- if eq (include "catalog-sync.importNamespace" .) .Release.Namespace -}}
{{ include "catalog-sync.name" . }}
{{- else -}}
{{ include "catalog-sync.qualifiedName" . }}:services
{{- end -}}
{{- end }}

{{- define "catalog-sync.importRules" }}
- {apiGroups: [""], resources: [services], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
{{- if .Values.syncCatalog.imports.endpoints }}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch, create, patch, delete]}
{{- else if include "catalog-sync.hadEndpoints" . }}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch, delete]}
{{- end }}
{{- end }}

{{/*
Not empty if imports may have slices left to remove. The right isn't always granted, since a namespace's admin lacks it
and so could not install the chart.
*/}}
{{- define "catalog-sync.hadEndpoints" -}}
{{- if kindIs "bool" .Values.syncCatalog.imports.endpoints -}}
true
{{- else if .Release.IsUpgrade -}}
  {{- $namespace := include "catalog-sync.importNamespace" . -}}
  {{- $role := lookup "rbac.authorization.k8s.io/v1" "Role" $namespace (include "catalog-sync.importRole" .) -}}
  {{- if contains "endpointslices" (toJson $role.rules) -}}
    {{- range (lookup "v1" "Service" $namespace "").items -}}
      {{- dig "metadata" "annotations" "catalog-sync/consul-service" "" . -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{- define "catalog-sync.declaredImportRules" }}
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
- {apiGroups: [""], resources: [services/status], verbs: [patch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
{{- end }}

{{- define "catalog-sync.exportRules" }}
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
{{- if .Values.syncCatalog.readinessGates }}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
{{- end }}
{{- if .Values.syncCatalog.ingress.enabled }}
- {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list, watch]}
{{- end }}
{{- if .Values.syncCatalog.gatewayAPI.enabled }}
- apiGroups: [gateway.networking.k8s.io]
  resources: [gateways, listenersets, httproutes, grpcroutes, tlsroutes, tcproutes, referencegrants]
  verbs: [list, watch]
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
{{- end }}
{{- if eq .Values.syncCatalog.rbac.scope "cluster" }}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
{{- if eq (toString .Values.syncCatalog.ownerId | trim | lower) "auto" }}
- {apiGroups: [""], resources: [namespaces], verbs: [get], resourceNames: [kube-system]}
- {apiGroups: [""], resources: [services], verbs: [get], resourceNames: [kubernetes]}
{{- end }}
{{- end }}
{{- end }}
