{{- /* Without rules of the user's, an upgrade keeps the installed role's, and narrows a wildcard to the Managed configs. */}}
{{- $rules := .Values.backfill.rules }}
{{- if not $rules }}
{{- $rules = list }}
{{- range (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "ctrlmesh-backfill").rules }}
{{- if not (and (has "*" .apiGroups) (has "*" .resources)) }}
{{- $rules = append $rules . }}
{{- else }}
{{- range (lookup "ctrlmesh.dev/v1alpha1" "ShardingConfig" "" "").items }}
{{- if eq .spec.labelPolicy "Managed" }}
{{- $rules = concat $rules .spec.resources }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ctrlmesh-backfill
  labels:
    app.kubernetes.io/name: ctrlmesh
{{- if $rules }}
rules:
{{- end }}
{{- range $rules }}
- apiGroups: {{ toJson .apiGroups }}
  resources: {{ toJson .resources }}
  verbs: [list, watch, patch]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ctrlmesh-backfill
  labels:
    app.kubernetes.io/name: ctrlmesh
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ctrlmesh-backfill}
subjects:
- {kind: ServiceAccount, name: ctrlmesh-manager, namespace: {{ quote .Release.Namespace }}}
