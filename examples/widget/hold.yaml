# An upgrade of the operator may restart one Widget at a time. The times are short, for the demo.
apiVersion: ctrlmesh.dev/v1alpha1
kind: CircuitBreaker
metadata: {name: restarts, namespace: widget-system}
spec:
  selector: {matchLabels: {app: widget-operator}}
  rules:
  - name: restarts
    match: {effects: [Restart], unprompted: true}
    action: Hold
    release: {concurrent: 1, settle: 5s, timeout: 20s}
