images:
  manager: ctrlmesh.dev/manager:dev
  # The sidecar and the init container. A change reaches pods as they are replaced.
  proxy: ctrlmesh.dev/proxy:dev
# For the manager only. A meshed pod pulls the proxy's image with its own secrets.
imagePullSecrets: []

replicas: 2
resources:
  requests: {cpu: 50m, memory: 64Mi}
podAnnotations: {}
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations: []

crds:
  # They stay after `helm uninstall`, and so do the objects of their kinds.
  install: true

backfill:
  # For labelPolicy: Managed only: what the manager may put slot labels on, as in {apiGroups: [apps], resources: [deployments]}.
  # With none, an upgrade keeps what the stored Managed configs already have.
  rules: []

# Where the manager asks for the Prometheus checks of rollouts, such as http://prometheus.monitoring:9090.
prometheusURL: ""
# Files in the manager's pods with a bearer token for it, and with the CA of its certificate.
prometheusTokenFile: ""
prometheusCAFile: ""
# For those files.
volumes: []
volumeMounts: []

certManager:
  # Has cert-manager issue and renew the webhook's certificate, in place of the manager.
  enabled: false
