package webhook_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
)

func testValidatesFilters(t *testing.T) {
	u := newUser(t)
	filter := func(selector, rule string) string {
		return fmt.Sprintf(`{apiVersion: ctrlmesh.dev/v1alpha1, kind: CacheFilter, metadata: {name: small}, spec: {selector: {matchLabels: {%s}}, rules: [{apiGroups: [""], %s}]}}`, selector, rule)
	}
	for rule, want := range map[string]string{
		`resources: [secrets]`:                                  "needs one of",
		`resources: [secret], stripManagedFields: true`:         `"secrets"`,
		`resources: [pods/log], stripManagedFields: true`:       "subresource",
		`resources: ["*"], labelSelector: a`:                    "name the groups and resources",
		`resources: [secrets], labelSelector: "a in (b"`:        "labelSelector",
		`resources: [secrets], fieldSelector: type`:             "fieldSelector",
		`resources: [secrets], fieldSelector: "type!='a'"`:      "quotes",
		`resources: [secrets, nodes], fieldSelector: "type!=a"`: "the apiserver rejects it for nodes",
	} {
		_, err := u.create(filter("app: op", rule), client.DryRunAll)
		require.ErrorContains(t, err, want, rule)
	}
	_, err := u.create(filter(`ctrlmesh.dev/shard: "0"`, `resources: [secrets], labelSelector: a`))
	require.ErrorContains(t, err, "use a label of the pod template")

	u.mustCreate(filter("app: op", `resources: [secrets], fieldSelector: " type != $(HOME) "`))
	selected := u.createPod(pod(`{labels: {app: op, ctrlmesh.dev/inject: "true"}}`, ""))
	require.Equal(t, "type!=$(HOME)", meshpod.Filters(selected)["small"][0].FieldSelector)
	require.NotContains(t, fmt.Sprint(selected.Spec.InitContainers), "$(HOME)", "the kubelet would expand it")
	require.Empty(t, meshpod.Filters(u.createPod(pod(`{labels: {app: other, ctrlmesh.dev/inject: "true"}}`, ""))))
}
