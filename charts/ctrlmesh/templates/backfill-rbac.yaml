apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ctrlmesh-backfill
  labels:
    app.kubernetes.io/name: ctrlmesh
rules:
{{- range .Values.backfill.rules }}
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
