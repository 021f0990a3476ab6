{{- include "catalog-sync.readValues" . }}
{{- $sync := .Values.syncCatalog }}
{{- $daemon := include "catalog-sync.name" . }}
{{- $hook := "" }}
{{- /* Only Helm itself waits with a hook. Applied as a plain manifest, the Job would purge at once. */}}
{{- if and $sync.cleanupNodeOnRemoval (not $sync.purge) (include "catalog-sync.seesCluster" .) }}
  {{- if include "catalog-sync.enabled" . }}
    {{- $hook = "pre-delete" }}
  {{- else if and .Release.IsUpgrade (lookup "apps/v1" "Deployment" .Release.Namespace $daemon) }}
    {{- /* Only the upgrade that turns the sync off: later ones have no ServiceAccount to run as. */}}
    {{- $hook = "pre-upgrade" }}
  {{- end }}
{{- end }}
{{- if or $hook $sync.purge }}
{{- $pod := include "catalog-sync.cleanupPod" . }}
{{- $name := print $daemon "-cleanup" }}
{{- $annotations := dict "helm.sh/hook" $hook "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- if $sync.purge }}
  {{- $name = print $daemon "-purge" }}
  {{- $annotations = dict }}
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- /* A Job's pod can't be changed, so corrected values need a new Job. */}}
  name: {{ ternary (printf "%s-%s" (trunc 54 $name | trimSuffix "-") (sha256sum $pod | trunc 8)) $name $sync.purge }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- toYaml (fromYaml $pod).metadata.labels | nindent 4 }}
  {{- if $hook }}
  annotations:
    {{- toYaml $annotations | nindent 4 }}
    helm.sh/hook-weight: "1"
  {{- end }}
spec:
  # Two tries of two minutes each end within Helm's five.
  backoffLimit: 1
  template: {{- $pod | nindent 4 }}
{{- if $sync.rbac.create }}
{{- $rules := printf "- {apiGroups: [apps], resources: [deployments/scale], verbs: [get, patch], resourceNames: [%s]}" $daemon }}
{{- include "catalog-sync.grant" (dict "root" . "name" $name "namespace" .Release.Namespace "annotations" $annotations "rules" $rules) }}
{{- end }}
{{- end }}

{{- define "catalog-sync.cleanupPod" -}}
{{- $annotations := omit (include "catalog-sync.podAnnotations" . | fromYaml) "prometheus.io/scrape" -}}
{{- if eq (include "catalog-sync.caSource" .) "vault" -}}
  {{- /* An agent that stays would keep the Job from ending. */ -}}
  {{- $_ := set $annotations "vault.hashicorp.com/agent-pre-populate-only" "true" -}}
{{- end -}}
metadata:
  {{- /* Another component keeps the pod out of the daemon's selector. */}}
  labels: {{- set (include "catalog-sync.podLabels" . | fromYaml) "app.kubernetes.io/component" "cleanup" | toYaml | nindent 4 }}
  annotations: {{- toYaml $annotations | nindent 4 }}
spec:
  restartPolicy: Never
  {{- include "catalog-sync.podSpec" . | nindent 2 }}
  containers:
    - name: cleanup
      {{- include "catalog-sync.container" . | nindent 6 }}
      args:
        - purge
        - -yes
        - -stop-deployment={{ include "catalog-sync.name" . }}
        {{- include "catalog-sync.flags" . | trim | nindent 8 }}
{{- end }}
