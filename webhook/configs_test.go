package webhook_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func testValidatesConfigs(t *testing.T) {
	u := newUser(t)
	resources := func(group, name string) string {
		return `, resources: [{apiGroups: ["` + group + `"], resources: [` + name + `]}]`
	}
	keyed := func(jobsBy, key string) string {
		return `, resources: [{apiGroups: [batch], resources: [jobs], shardBy: ` + jobsBy + `}, {apiGroups: [""], resources: [pods], shardBy: Key, key: ` + key + `}]`
	}
	for _, tt := range []struct{ fields, wantErr, wantWarning string }{
		{fields: `, rollout: {shards: ["*"], soak: 1m, onFailure: Undo, checks: {lag: {apiGroups: [""], resources: [secrets], max: 30s}}}`},
		{fields: `, rollout: {shards: ["*"], soak: 1m, checks: {lag: {apiGroups: [""], resources: [pods], max: 30s}}}`, wantErr: "only for what spec.resources lists"},
		{fields: `, rollout: {shards: ["*"], soak: 30s, checks: {lag: {apiGroups: [""], resources: [secrets], max: 30s}}}`, wantErr: "could never be exceeded"},
		{fields: `, rollout: {shards: ["*"], checks: {maxFailedPercent: 5}}`, wantErr: "is required with checks"},
		{fields: keyed("Name", "{owner: Job, missing: Name}")},
		{fields: keyed("Name", "{owner: Job}"), wantErr: "key.missing: Required value: say what becomes of an object that has no key"},
		{fields: keyed("Name", "{label: batch.kubernetes.io/job-name, missing: Shared}")},
		{fields: keyed("Namespace", "{owner: Job}"), wantErr: "is not a kind that this config shards by Name"},
		{fields: keyed("Name", "{owner: jobs}"), wantErr: "write the kind as its objects have it, Job"},
		{fields: keyed("Name", "{label: app=web}"), wantErr: "write only the label's name"},
		{fields: keyed("Name", "{owner: Job, label: app}"), wantErr: "one of"},
		{fields: `, root: {shards: 1, canary: {namespaceSelector: {}}}`, wantErr: "would take every namespace"},
		{fields: `, limits: [{name: big, namespaceSelector: {matchLabels: {size: "a,b"}}}]`, wantErr: "spec.limits[0].namespaceSelector"},
		{fields: `, limits: [{name: big}]`, wantErr: "namespaceSelector"},
		{fields: `, root: {shards: 2, podsPerShard: 2}`, wantErr: "podsPerShard"},
		{fields: `, resources: [{apiGroups: ["", apps], resources: [pods, deployments]}]`},
		{fields: resources("", "Pods"), wantErr: "lower case"},
		{fields: resources("", "pod"), wantErr: `spec.resources[0].resources[0]: Invalid value: "pod": the cluster has no such resource: write its plural name, "pods"`},
		{fields: resources("apps", "deploy"), wantErr: `"deployments"`},
		{fields: resources("", "deployments"), wantErr: `write {apiGroups: ["apps"], resources: [deployments]}`},
		{fields: resources("v1", "pods"), wantErr: `write {apiGroups: [""], resources: [pods]}`},
		{fields: resources("", "podz"), wantErr: "kubectl api-resources"},
		{fields: resources("example.com", "widgets"), wantWarning: "sharded once it exists"},
		{fields: resources("example.com", "jobs"), wantWarning: `{apiGroups: ["batch"]`},
		{fields: resources("storage.k8s.io", "storageclasses"), wantWarning: "cluster-scoped with read: Own"},
		{fields: `, resources: [{apiGroups: [storage.k8s.io], resources: [storageclasses], read: All}]`},
		{fields: resources("", "namespaces")},
		{fields: `, resources: [{apiGroups: [""], resources: [pods, secrets], shardBy: Name}]`, wantWarning: "pods, secrets: each has shardBy: Name"},
		{fields: `, resources: [{apiGroups: [""], resources: [pods], shardBy: Name}]`},
		{fields: `, labelPolicy: Managed`, wantWarning: "restarts those pods"},
		{fields: resources("rbac.authorization.k8s.io", "roles") + `, labelPolicy: Managed`, wantWarning: "roles are left unlabelled"},
		{fields: `, leaderElection: {type: Lease, name: "a..b"}`, wantErr: `no Lease can have the name "a..b"`},
		{fields: `, leaderElection: {type: Lease, name: ctrlmesh-manager, namespace: ctrlmesh-system}`, wantErr: "a name of the mesh's own"},
		{fields: `, leaderElection: {type: ConfigMap, name: ctrlmesh-rules}`, wantErr: "a name of the mesh's own"},
		{fields: `, leaderElection: {type: Lease, name: ctrlmesh.config.0}`, wantErr: "a name of the mesh's own"},
		{fields: `, selector: {matchExpressions: [{key: app, operator: Like}]}`, wantErr: "spec.selector.matchExpressions[0].operator"},
		{fields: `, selector: {matchLabels: {ctrlmesh.dev/shard: "0"}}`, wantErr: "use a label of the pod template"},
		{fields: `, root: {shards: 1, canary: {podSelector: {}}}`, wantErr: "spec.root.canary.podSelector"},
		{fields: `, limits: [{name: big, namespaces: [a], podSelector: {matchLabels: {size: "a,b"}}}]`, wantErr: "spec.limits[0].podSelector"},
	} {
		_, err := u.create(shardingConfig("config", tt.fields), client.DryRunAll)
		switch {
		case tt.wantErr != "":
			require.ErrorContains(t, err, tt.wantErr)
		case tt.wantWarning != "":
			require.NoError(t, err)
			require.Contains(t, strings.Join(u.warnings, "\n"), tt.wantWarning)
		default:
			require.NoError(t, err)
			require.Empty(t, u.warnings)
		}
	}
}

func testRefusesOverlap(t *testing.T) {
	u := newUser(t)
	u.mustCreate(shardingConfig("first", ""))
	u.mustCreate(pod(`{name: both, labels: {app: first, team: blue}}`, ""))
	for selector, want := range map[string]string{
		`{matchLabels: {app: second}}`:                                       "",
		`{matchLabels: {team: red}}`:                                         "",
		`{matchLabels: {team: blue}}`:                                        `"first" also selects the pod both`,
		`{matchLabels: {app: first, track: canary}}`:                         `"first" also selects pods labelled`,
		`{matchExpressions: [{key: app, operator: In, values: [a, first]}]}`: `"first" also selects pods labelled`,
	} {
		_, err := u.create(shardingConfig("second", `, selector: `+selector), client.DryRunAll)
		if want == "" {
			require.NoError(t, err, selector)
		} else {
			require.ErrorContains(t, err, want, selector)
		}
	}

	_, err := newUser(t).create(shardingConfig("second", `, leaderElection: {type: Lease, name: first, namespace: `+u.namespace+`}`))
	require.ErrorContains(t, err, u.namespace+"/first already shards this lock")
}

func testRefusesLargeConfigs(t *testing.T) {
	list := func(n int, format string) string {
		var items []string
		for i := range n {
			items = append(items, fmt.Sprintf(format, i))
		}
		return "[" + strings.Join(items, ",") + "]"
	}
	u := newUser(t)
	large := `, limits: ` + list(4, `{name: big-%d, namespaces: `+list(256, "n%062d")+`}`)
	first := u.mustCreate(shardingConfig("first", large))
	_, err := u.create(shardingConfig("second", large))
	require.ErrorContains(t, err, "may take 96 KiB")
	require.NoError(t, unstructured.SetNestedField(first.Object, int64(3), "spec", "root", "shards"))
	require.NoError(t, u.Update(t.Context(), first), "an edit must not count the config twice")

	_, err = newUser(t).create(shardingConfig("short",
		`, resources: [{apiGroups: `+list(8, "g%d.example.com")+`, resources: `+list(32, "r%ds")+`, sharedNamespaces: `+list(32, "shared-%d")+`}]`))
	require.ErrorContains(t, err, "may take 96 KiB", "a short spec can multiply out to a long layout")
}

func testChecksAuthor(t *testing.T) {
	admin := newUser(t)
	author := &user{t: t, namespace: admin.namespace}
	author.connect(env.ConfigFor(t, admin.namespace, "author"))
	grant := func(verb, group, resource string) {
		rbac := admin.clientset().RbacV1()
		role, err := rbac.ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "author-"},
			Rules:      []rbacv1.PolicyRule{{Verbs: []string{verb}, APIGroups: []string{group}, Resources: []string{resource}}},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		_, err = rbac.ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: role.Name},
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name},
			Subjects:   []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: admin.namespace, Name: "author"}},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	grant("*", "ctrlmesh.dev", "shardingconfigs")
	manifest := shardingConfig("config", `, leaderElection: {type: Lease, name: `+admin.namespace+`, namespace: kube-system}`)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		_, err := author.create(manifest)
		require.ErrorContains(t, err, "may not patch secrets in all namespaces")
		require.ErrorContains(t, err, "may not update leases.coordination.k8s.io named kube-system/"+admin.namespace)
	}, patience, tick)

	config := admin.mustCreate(manifest)
	config.SetFinalizers([]string{"example.com/hold"})
	require.NoError(t, author.Update(t.Context(), config), "the spec is unchanged")
	require.NoError(t, unstructured.SetNestedField(config.Object, int64(3), "spec", "root", "shards"))
	require.ErrorContains(t, author.Update(t.Context(), config), "may not patch secrets")

	grant("patch", "", "secrets")
	grant("update", "coordination.k8s.io", "leases")
	require.EventuallyWithT(t, func(c *assert.CollectT) { require.NoError(c, author.Update(t.Context(), config)) }, patience, tick)
	config.Object["spec"].(map[string]any)["rollout"] = map[string]any{"shards": []any{}, "onFailure": "Undo"}
	require.ErrorContains(t, author.Update(t.Context(), config), "may not patch deployments.apps in "+admin.namespace)
}
