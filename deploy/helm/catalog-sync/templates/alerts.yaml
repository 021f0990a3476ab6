{{- include "catalog-sync.readValues" . }}
{{- $alerts := .Values.syncCatalog.metrics.alerts }}
{{- if and (include "catalog-sync.enabled" .) $alerts.enabled }}
{{- $name := include "catalog-sync.name" . }}
{{- $ours := $alerts.selector | default (printf "namespace=%q,job=%q" .Release.Namespace $name) }}
{{- $directions := list (and .Values.syncCatalog.toConsul "to_consul") (and (include "catalog-sync.imports" .) "to_k8s") | compact | join "|" }}
{{- $where := printf "namespace: %q, release: %q" .Release.Namespace .Release.Name }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "catalog-sync.metadata" (list . $alerts.labels) | nindent 2 }}
spec:
  groups:
    - name: catalog-sync
      rules:
        - alert: CatalogSyncNoLeader
          expr: |
            absent(catalog_sync_leader{ {{- $ours -}} } == 1)
          for: 2m
          labels: {severity: critical, {{ $where }}}
          annotations:
            summary: No catalog-sync pod holds the Lease, so nothing is synced.
            description: Check that the pods run, reach the Kubernetes API and are scraped.
        - alert: CatalogSyncNotReady
          expr: |
            max(catalog_sync_ready{ {{- $ours -}} }) == 0
          for: 5m
          labels: {severity: critical, {{ $where }}}
          annotations:
            summary: No catalog-sync pod is ready.
            description: A pod's /readyz names what is missing, and the doctor command names the fix.
        - alert: CatalogSyncStale
          expr: |
            time() - max by (direction) (catalog_sync_last_sync_timestamp_seconds{ {{- $ours }},direction=~"{{ $directions }}"})
              > {{ int $alerts.staleAfterSeconds }}
          for: 2m
          labels: {severity: critical, {{ $where }}}
          annotations:
            summary: The direction {{ "{{ $labels.direction }}" }} has been out of step for {{ "{{ $value | humanizeDuration }}" }}.
            description: The leader's /status page lists the servers and the current problems.
        - alert: CatalogSyncWriteErrors
          expr: |
            sum(
                rate(consul_sync_catalog_to_consul_register_error{ {{- $ours -}} }[5m])
              + rate(consul_sync_catalog_to_consul_deregister_error{ {{- $ours -}} }[5m])
              + rate(consul_sync_catalog_to_k8s_register_error{ {{- $ours -}} }[5m])
              + rate(consul_sync_catalog_to_k8s_deregister_error{ {{- $ours -}} }[5m])
            ) > 0
          for: 15m
          labels: {severity: warning, {{ $where }}}
          annotations:
            summary: Writes to Consul or Kubernetes keep failing.
            description: The leader's log and /status page name each refused object.
        - alert: CatalogSyncFight
          expr: |
            max by (reason) (catalog_sync_problems{ {{- $ours }},reason=~"fight|claimed"}) > 0
          for: 5m
          labels: {severity: warning, {{ $where }}}
          annotations:
            summary: Another writer changes or claims what catalog-sync writes.
            description: Stop the other sync, or give each cluster its own syncCatalog.consulNodeName.
        - alert: CatalogSyncRemovalsHeld
          expr: |
            max(catalog_sync_problems{ {{- $ours }},reason="held"}) > 0
          for: 2m
          labels: {severity: critical, {{ $where }}}
          annotations:
            summary: A catalog-sync pod holds more removals than its limit allows.
            description: Its /status page has the likely cause. Go back, or if it was meant, run purge -held.
        - alert: CatalogSyncMassRemoval
          expr: |
            time() - max by (direction) (catalog_sync_last_mass_removal_timestamp_seconds{ {{- $ours -}} }) < 1800
          labels: {severity: critical, {{ $where }}}
          annotations:
            summary: One comparison has removed over half of the names in the direction {{ "{{ $labels.direction }}" }}.
            description: If that was not meant, go back to the earlier values, and lower syncCatalog.removalLimit.
        - alert: CatalogSyncTaken
          expr: |
            max(catalog_sync_problems{ {{- $ours }},reason="taken"}) > 0
          for: 15m
          labels: {severity: warning, {{ $where }}}
          annotations:
            summary: Something foreign holds a name or an ID, so that service is not synced.
            description: The leader's /status page names each, with its fix.
        - alert: CatalogSyncStranded
          expr: |
            max(catalog_sync_problems{ {{- $ours }},reason="stranded"}) > 0
          for: 15m
          labels: {severity: warning, {{ $where }}}
          annotations:
            summary: This cluster has instances under another node name or tag, and their health may no longer change.
            description: The leader's /status page says why they were not moved, and has the purge command.
        - alert: CatalogSyncLongDrain
          expr: |
            time() - (max(catalog_sync_drain_start_timestamp_seconds{ {{- $ours -}} }) > 0) > 86400
          labels: {severity: warning, {{ $where }}}
          annotations:
            summary: This cluster has been draining for over a day, so it gets no calls that anything else can take.
            description: If that is no longer meant, run with-pod-flags undrain in a catalog-sync pod.
        {{- if .Values.syncCatalog.readinessGates }}
        - alert: CatalogSyncGatesShut
          expr: |
            max(catalog_sync_gates_waiting{ {{- $ours -}} }) > 0
          for: 2m
          labels: {severity: critical, {{ $where }}}
          annotations:
            summary: Pods whose containers are ready wait for Consul, so their rollouts stand still.
            description: Each pod's condition catalog-sync/registered says what it waits for, and doctor lists the pods.
        {{- end }}
        {{- if include "catalog-sync.heartbeat" . }}
        - alert: CatalogSyncClusterSilent
          expr: |
            max by (node, tag) (catalog_sync_heartbeat_alive{ {{- $ours -}} }) == 0
          for: 1m
          labels: {severity: critical, {{ $where }}}
          annotations:
            summary: The cluster on the Consul node {{ "{{ $labels.node }}" }} is silent, and its instances give way.
            description: Bring that cluster or its catalog-sync back, or purge it if it is gone for good.
        {{- end }}
{{- end }}
