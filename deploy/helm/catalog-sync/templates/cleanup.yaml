{{- $sync := .Values.syncCatalog }}
{{- $daemon := include "catalog-sync.name" . }}
{{- $hook := "" }}
{{- if $sync.cleanupNodeOnRemoval }}
  {{- if include "catalog-sync.enabled" . }}
    {{- $hook = "pre-delete" }}
  {{- else if and .Release.IsUpgrade (lookup "apps/v1" "Deployment" .Release.Namespace $daemon) }}
    {{- /* Only the upgrade that turns the sync off: later ones have no ServiceAccount to run as. */}}
    {{- $hook = "pre-upgrade" }}
  {{- end }}
{{- end }}
{{- if $hook }}
{{- $name := print $daemon "-cleanup" }}
{{- $annotations := dict "helm.sh/hook" $hook "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- /* Another component keeps the Job's pod out of the daemon's selector. */}}
{{- $labels := set (include "catalog-sync.podLabels" . | fromYaml) "app.kubernetes.io/component" "cleanup" }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
  annotations:
    {{- toYaml $annotations | nindent 4 }}
    helm.sh/hook-weight: "1"
spec:
  # Two tries of two minutes each end within Helm's five.
  backoffLimit: 1
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
      annotations: {{- omit (include "catalog-sync.podAnnotations" . | fromYaml) "prometheus.io/scrape" | toYaml | nindent 8 }}
    spec:
      restartPolicy: Never
      {{- include "catalog-sync.podSpec" . | nindent 6 }}
      containers:
        - name: cleanup
          {{- include "catalog-sync.container" . | nindent 10 }}
          args:
            - purge
            - -yes
            - -stop-deployment={{ $daemon }}
            {{- include "catalog-sync.flags" . | trim | nindent 12 }}
{{- if $sync.rbac.create }}
{{- $rules := printf "- {apiGroups: [apps], resources: [deployments/scale], verbs: [get, patch], resourceNames: [%s]}" $daemon }}
{{- include "catalog-sync.grant" (dict "root" . "name" $name "namespace" .Release.Namespace "annotations" $annotations "rules" $rules) }}
{{- end }}
{{- end }}
