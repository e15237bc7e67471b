apiVersion: apps/v1
kind: Deployment
metadata:
  name: ctrlmesh-manager
  namespace: ctrlmesh-system
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: ctrlmesh
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ctrlmesh
    spec:
      serviceAccountName: ctrlmesh-manager
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: ctrlmesh
      containers:
      - name: manager
        image: ctrlmesh.dev/manager:dev
        imagePullPolicy: IfNotPresent
        command: [/ctrlmesh-manager]
        args:
        - --namespace=$(POD_NAMESPACE)
        - --proxy-image=ctrlmesh.dev/proxy:dev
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
        resources:
          requests: {cpu: 50m, memory: 64Mi}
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
  namespace: ctrlmesh-system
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
  namespace: ctrlmesh-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: ctrlmesh
