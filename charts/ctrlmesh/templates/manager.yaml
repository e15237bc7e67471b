apiVersion: apps/v1
kind: Deployment
metadata:
  name: ctrlmesh-manager
  labels:
    app.kubernetes.io/name: ctrlmesh
  namespace: {{ quote .Release.Namespace }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: ctrlmesh
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ctrlmesh
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: ctrlmesh-manager
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ toJson . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.volumes }}
      volumes: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: ctrlmesh
      containers:
      - name: manager
        image: {{ quote .Values.images.manager }}
        imagePullPolicy: IfNotPresent
        command: [/ctrlmesh-manager]
        args:
        - --namespace=$(POD_NAMESPACE)
        - {{ printf "--proxy-image=%s" .Values.images.proxy | quote }}
        {{- if .Values.certManager.enabled }}
        - --external-certificates
        {{- end }}
        {{- with .Values.prometheusURL }}
        - {{ printf "--prometheus-url=%s" . | quote }}
        {{- end }}
        {{- with .Values.prometheusTokenFile }}
        - {{ printf "--prometheus-token-file=%s" . | quote }}
        {{- end }}
        {{- with .Values.prometheusCAFile }}
        - {{ printf "--prometheus-ca-file=%s" . | quote }}
        {{- end }}
        {{- with .Values.volumeMounts }}
        volumeMounts: {{ toJson . }}
        {{- end }}
        env:
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef: {fieldPath: metadata.namespace}
        ports:
        - {name: webhook, containerPort: 9443}
        - {name: metrics, containerPort: 8080}
        - {name: health, containerPort: 8081}
        readinessProbe:
          httpGet: {path: /readyz, port: health}
          periodSeconds: 2
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /healthz, port: health}
          timeoutSeconds: 5
          failureThreshold: 6
        lifecycle:
          # Keeps answering until the apiserver has stopped sending requests here.
          preStop:
            sleep: {seconds: 3}
        resources: {{ toJson .Values.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        terminationMessagePolicy: FallbackToLogsOnError
---
apiVersion: v1
kind: Service
metadata:
  name: ctrlmesh-webhook
  labels:
    app.kubernetes.io/name: ctrlmesh
  namespace: {{ quote .Release.Namespace }}
spec:
  selector:
    app.kubernetes.io/name: ctrlmesh
  ports:
  - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ctrlmesh-manager
  labels:
    app.kubernetes.io/name: ctrlmesh
  namespace: {{ quote .Release.Namespace }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: ctrlmesh
