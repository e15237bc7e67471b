//go:build e2e && slow

package e2e

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
	"ctrlmesh.dev/ctrlmesh/internal/repo"
)

func TestPreviewAndSuggestOfCacheFilters(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	op := c.NewOperator("filter")
	op.CreateWidgets(c.Tenants(3)...)
	op.Deploy(harness.Workload{Replicas: 1, Unmeshed: true})
	op.Converge()
	preview := func(rule string) previewResult {
		return runCopies(t.Context(), op.Namespace, cacheFilter(harness.OperatorName, rule), "preview", harness.OperatorName, "-f", "-")
	}
	preview(`{apiGroups: ["*"], resources: ["*"], stripManagedFields: true}`).require(t, 0)
	preview(`{apiGroups: [apps], resources: [deployments], labelSelector: absent}`).require(t, 2, "3 Deployments")

	q := c.NewQuirks("releases")
	q.Apply(q.Namespace, `{apiVersion: v1, kind: Secret, type: `+helmReleaseType+`, metadata: `+q.Meta(q.Namespace, "release", "")+`}`)
	q.AddDatabases(1, "replicas: 0")
	q.Run("password")
	result := runCopies(t.Context(), q.Namespace, "", "suggest", harness.QuirksName, "--shards=2")
	result.require(t, 0, "kind: CacheFilter", "fieldSelector: type!=helm.sh/release.v1")
}

func TestSuggestFindsTheKeys(t *testing.T) {
	t.Parallel()
	op := harness.New(t).NewOperator("split")
	for i := range 9 {
		op.CreateWidget(op.Namespace, fmt.Sprint("widget-", i))
	}
	op.Deploy(harness.Workload{Replicas: 1, Unmeshed: true})
	op.Converge()
	result := runCopies(t.Context(), op.Namespace, "", "suggest", harness.OperatorName, "--shards=2", "--split-namespaces")
	result.require(t, 0, "shardBy: Name", "shardBy: Key", "owner: Widget")
	op.Apply(op.Namespace, result.out)
}

func TestPreviewAndSuggestRefuseToShardTheCopier(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	ns, tenants := c.Namespace("copier"), c.Tenants(9)
	example := func(file string) string {
		return strings.ReplaceAll(c.ReadFile("examples/copier/"+file), "copier-system", ns)
	}
	c.Apply(ns, example("operator.yaml"))
	c.Apply(tenants[0], fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, labels: {copier: %[1]s}, annotations: {copy-to: %q}}}`, ns, strings.Join(tenants[1:], " ")))
	copies := func() error {
		var list corev1.ConfigMapList
		if err := c.Client.List(t.Context(), &list, client.MatchingLabels{"copier": ns}); err != nil || len(list.Items) != len(tenants) {
			return errors.Join(err, fmt.Errorf("there are %d", len(list.Items)))
		}
		return nil
	}
	c.Await("the copies", copies)

	result := runCopies(t.Context(), ns, example("shardingconfig.yaml"), "preview", "copier", "-f", "-")
	result.require(t, 2, "would be refused by the fence")
	require.Regexp(t, `^Restarts nothing; deletes \d ConfigMaps`, result.out)
	result = runCopies(t.Context(), ns, "", "suggest", "copier")
	result.require(t, 1, "no config is safe for this operator")
	require.Empty(t, result.out)
	require.NoError(t, copies())
	requireCopiesStoredNothing(t, c, ns)
}

func TestTheSuggestedStepsAreSafeWithoutAnElection(t *testing.T) {
	t.Parallel()
	op := harness.New(t).NewOperator("steps")
	op.CreateWidgets(op.Tenants(8)...)
	op.Deploy(harness.Workload{Replicas: 1, Unmeshed: true, Args: []string{"--leader-elect=false"}})
	op.Converge()
	result := runCopies(t.Context(), op.Namespace, "", "suggest", harness.OperatorName, "--shards=2")
	result.require(t, 0, "type: None")
	kubectl, err := repo.Tool("kubectl")
	require.NoError(t, err)
	follow := func(steps string) {
		script := regexp.MustCompile(`(?m)^#   (kubectl .*)$`).FindAllStringSubmatch(steps, -1)
		require.NotEmpty(t, script)
		for _, step := range script {
			command := exec.CommandContext(t.Context(), "sh", "-c", step[1])
			command.Dir, command.Env = t.TempDir(), append(os.Environ(), "PATH="+filepath.Dir(kubectl)+":"+os.Getenv("PATH"))
			require.NoError(t, os.WriteFile(filepath.Join(command.Dir, "mesh.yaml"), []byte(result.out), 0o600))
			output, err := command.CombinedOutput()
			require.NoError(t, err, "%s: %s", step[1], output)
		}
	}

	on, off, _ := strings.Cut(result.out, "To go back")
	stop := op.Churn(100 * time.Millisecond)
	follow(on)
	stop()
	require.Len(t, harness.DistinctValues(op.Owners()), 2)
	back := time.Now() // The pod that stays takes back what it had before the second came.
	stop = op.Churn(100 * time.Millisecond)
	follow(off)
	stop()
	require.Len(t, harness.DistinctValues(op.Owners()), 1)
	op.RequireOneWriter(back)
}

func TestSuggestRefusesNamespaceTrees(t *testing.T) {
	r := newRehearsed(t, "tree")
	r.Run("tree")
	r.suggest("").require(t, 1, "nothing was exercised")

	root := r.Tenants(1)[0]
	objects := r.Database(root, r.Name("a"), "") + "\n---\n" + r.Database(root, r.Name("b"), "") + "\n---\n" +
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: ` + r.Meta(root, r.Name("role"), "") + `}`
	r.suggest(objects).require(t, 1, crosses, "Namespaces would be refused by the fence")
	r.awaitCount("namespaces", 0)

	r.Apply(root, objects)
	r.awaitCount("roles", 3)
	r.suggest("").require(t, 1, crosses, "Roles would be refused by the fence")
}

func TestSuggestRefusesWorkThatCrossesTenants(t *testing.T) {
	t.Parallel()
	t.Run("filling Secrets", func(t *testing.T) {
		r := newRehearsed(t, "fill")
		tenants := r.Tenants(8)
		r.Apply(tenants[0], `{apiVersion: v1, kind: Secret, metadata: `+r.Meta(tenants[0], r.Name("source"), "")+`, stringData: {token: source-value}}`)
		for _, tenant := range tenants[1:] {
			r.Apply(tenant, `{apiVersion: v1, kind: Secret, metadata: `+r.Meta(tenant, r.Name("target"), "annotations: {fill-from: "+tenants[0]+"/"+r.Name("source")+"}")+`}`)
		}
		r.Run("fill")
		result := r.suggest("")
		result.require(t, 1, crosses, "7 Secrets", "would no longer maintain", "data.token")
		require.NotContains(t, result.errOut, base64.StdEncoding.EncodeToString([]byte("source-value")))
	})
	t.Run("pushing copies", func(t *testing.T) {
		r := newRehearsed(t, "push")
		tenants := r.Tenants(5)
		r.Apply(tenants[0], `{apiVersion: v1, kind: ConfigMap, metadata: `+r.Meta(tenants[0], r.Name("source"), "annotations: {push-to: "+strings.Join(tenants[1:], " ")+"}")+`}`)
		r.Run("push")
		r.awaitCount("configmaps", 5)
		r.suggest("").require(t, 1, crosses, "4 ConfigMaps would be refused by the fence")
	})
}

func TestSuggestSharesTheOperatorsOwnNamespace(t *testing.T) {
	r := newRehearsed(t, "plugin")
	r.Apply(r.Namespace, `{apiVersion: v1, kind: Service, metadata: {name: backups, labels: {plugin: "", quirks: `+r.Namespace+`}}, spec: {clusterIP: None}}`)
	r.AddDatabases(6, "replicas: 0")
	r.Meshed = true
	r.Run("random-ca", "password")
	r.Settle(0)
	result := r.suggest("")
	result.require(t, 0, "seen to work on", "6 of 6 databases")
	require.Regexp(t, `- services\s+sharedNamespaces:\s+- `+r.Namespace, result.out)

	unshared := regexp.MustCompile(`(- services\n)\s+sharedNamespaces:\s+- \S+\n`).ReplaceAllString(result.out, "$1")
	r.preview(unshared).require(t, 2, "data.plugin", `- "backups"`)

	r.Apply(r.Namespace, result.out)
	r.Replicas = 3
	r.Run("random-ca", "password")
	r.Await("check to have nothing to say", func() error {
		if text, err := cliTry("check", "--namespace", r.Namespace, harness.QuirksName); err != nil || strings.Contains(text, "warning") {
			return errors.New(text)
		}
		return nil
	})
}

// Beyond its sample, the second round begins with one control. The operator's random password must still pass for noise.
func TestPreviewAndSuggestOfALargeCluster(t *testing.T) {
	r := newRehearsed(t, "large")
	const databases = 240
	tenants := r.Tenants(12)
	for i := range databases {
		tenant := tenants[i%len(tenants)]
		r.Apply(tenant, r.Database(tenant, r.Name(fmt.Sprint(i)), "replicas: 0"))
	}
	r.Run("password")
	r.awaitCount("services", databases)

	r.preview(r.Manifest("password", "no-service")).require(t, 2, "Services the operator would no longer maintain", "in a sample of", "Round 2 again")
	r.suggest("").require(t, 0, "kind: ShardingConfig")
}
