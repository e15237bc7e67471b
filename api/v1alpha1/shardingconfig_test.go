package v1alpha1_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

const fullConfig = `
apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata: {name: widget}
spec:
  selector: {matchLabels: {app: widget-operator}}
  leaderElection: {type: Lease, name: widget-leader, namespace: kube-system}
  resources:
  - {apiGroups: [example.com], resources: [widgets]}
  - {apiGroups: [""], resources: [secrets], sharedNamespaces: [widget-system]}
  - {apiGroups: [example.com], resources: [jobs], shardBy: Name}
  - {apiGroups: [example.com], resources: [issuers], read: All, write: Primary}
  root:
    shards: 3
    canary: {namespaces: [staging, "dev-*"], percent: 5, podSelector: {matchLabels: {track: canary}}}
  limits:
  - {name: big-tenant, namespaces: [acme], podSelector: {matchLabels: {size: large}}}
  handoverPolicy: Restart
  labelPolicy: Managed
  rollout: {shards: [canary, "0", big-tenant, "*"], soak: 1m30s, paused: false}
`

func TestShardingConfigIsValidated(t *testing.T) {
	c, err := client.New(env.Config(t), client.Options{})
	require.NoError(t, err)
	config := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal([]byte(fullConfig), config))
	config.SetNamespace(env.Namespace(t))
	require.NoError(t, c.Create(t.Context(), config))

	for spec, want := range map[string]string{
		`selector: {matchLabels: {app: other}}`:                             "spec.selector: Invalid value",
		`leaderElection: null`:                                              "spec.leaderElection: Required",
		`leaderElection: {type: lease}`:                                     "spec.leaderElection.type: Unsupported value",
		`leaderElection: {name: null}`:                                      "spec.leaderElection.name",
		`leaderElection: {type: None}`:                                      "takes no name",
		`resources: []`:                                                     "spec.resources",
		`resources: [{apiGroups: [""], resources: [Pods]}]`:                 "spec.resources[0].resources[0]",
		`resources: [{apiGroups: [""], resources: ["*"]}]`:                  "no wildcard",
		`resources: [{apiGroups: [apps/v1], resources: [deployments]}]`:     "no version",
		`resources: [{apiGroups: [""], resources: [pods], write: Primary}]`: "spec.resources[0].read",
		`root: {shards: 0}`:                                                 "spec.root.shards",
		`root: {shards: 63}`:                                                "at most 64 shards",
		`root: {canary: {percent: 101}}`:                                    "spec.root.canary.percent",
		`root: {canary: {namespaces: ["a,b"]}}`:                             "spec.root.canary.namespaces[0]",
		`limits: [{name: canary, namespaces: [a]}]`:                         "spec.limits[0].name",
		`limits: [{name: "7", namespaces: [a]}]`:                            "spec.limits[0].name",
		`limits: [{name: a, namespaces: [a]}, {name: a, namespaces: [b]}]`:  "spec.limits[1]: Duplicate",
		`rollout: {shards: ["3"]}`:                                          "spec.rollout.shards",
		`rollout: {soak: 2 minutes}`:                                        "spec.rollout.soak",
		`rollout: {soak: -1s}`:                                              "spec.rollout.soak",
		`handoverPolicy: Instant`:                                           "spec.handoverPolicy",
	} {
		patch, err := yaml.YAMLToJSON([]byte("spec: {" + spec + "}"))
		require.NoError(t, err)
		require.ErrorContains(t, c.Patch(t.Context(), config.DeepCopy(), client.RawPatch(types.MergePatchType, patch), client.DryRunAll), want, spec)
	}
}
