{{- /* The objects under base/ are copies from the kustomize base, moved here to the release's namespace. */}}
{{- $files := list "base/rbac.yaml" "base/webhooks.yaml" }}
{{- if .Values.crds.install }}
{{- $files = append $files "base/crds.yaml" }}
{{- end }}
{{- range $file := $files }}
{{- range $.Files.Get $file | replace "ctrlmesh-system" (quote $.Release.Namespace) | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- $metadata := dict "labels" (dict "app.kubernetes.io/name" "ctrlmesh") }}
{{- if eq $object.kind "CustomResourceDefinition" }}
{{- $_ := set $metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- else if and $.Values.certManager.enabled (hasSuffix "WebhookConfiguration" $object.kind) }}
{{- $_ := set $metadata "annotations" (dict "cert-manager.io/inject-ca-from" (printf "%s/ctrlmesh-webhook" $.Release.Namespace)) }}
{{- end }}
---
{{ merge $object (dict "metadata" $metadata) | toYaml }}
{{- end }}
{{- end }}
