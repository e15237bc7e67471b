{{- if .Values.certManager.enabled }}
# A long-lived CA signs the serving certificate, so that a renewal leaves the CA bundles as they are.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: ctrlmesh-selfsigned
  namespace: {{ quote .Release.Namespace }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: ctrlmesh-ca
  namespace: {{ quote .Release.Namespace }}
spec:
  isCA: true
  commonName: ctrlmesh webhook CA
  secretName: ctrlmesh-ca
  duration: 87600h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: ctrlmesh-selfsigned}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: ctrlmesh-ca
  namespace: {{ quote .Release.Namespace }}
spec:
  ca: {secretName: ctrlmesh-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: ctrlmesh-webhook
  namespace: {{ quote .Release.Namespace }}
spec:
  secretName: ctrlmesh-webhook
  dnsNames:
  - ctrlmesh-webhook.{{ .Release.Namespace }}.svc
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {kind: Issuer, name: ctrlmesh-ca}
{{- end }}
