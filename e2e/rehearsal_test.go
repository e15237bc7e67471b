//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
)

// rehearsed is e2e/quirks, with the promise that no copy stores anything.
type rehearsed struct {
	*harness.Quirks
	t *testing.T
}

func newRehearsed(t *testing.T, prefix string) rehearsed {
	t.Parallel()
	r := rehearsed{harness.New(t).NewQuirks(prefix), t}
	t.Cleanup(func() { requireCopiesStoredNothing(t, r.Cluster, r.Namespace) })
	return r
}

func (r rehearsed) preview(file string, args ...string) previewResult {
	if file != "" {
		args = append(args, "-f", "-")
	}
	return runCopies(r.t.Context(), r.Namespace, file, append([]string{"preview", harness.QuirksName}, args...)...)
}

func (r rehearsed) suggest(file string, args ...string) previewResult {
	if file != "" {
		args = append(args, "-f", "-")
	}
	return runCopies(r.t.Context(), r.Namespace, file, append([]string{"suggest", harness.QuirksName}, args...)...)
}

func (r rehearsed) awaitCount(kinds string, n int) {
	r.Await(fmt.Sprint(n, " ", kinds), func() error {
		if names, err := r.Kubectl("get", kinds, "--all-namespaces", "--selector", r.Selector(), "--output=name"); len(strings.Fields(names)) != n {
			return fmt.Errorf("there are %s %w", names, err)
		}
		return nil
	})
}

const crosses = "no config is safe for this operator: its work crosses"

func TestPreviewFollowsAVersionThroughItsSteps(t *testing.T) {
	r := newRehearsed(t, "steps")
	r.AddDatabases(2, "replicas: 1, obsolete: "+r.Name("old"))
	r.Apply("tenant-0", `{apiVersion: v1, kind: ConfigMap, metadata: `+r.Meta("tenant-0", r.Name("old"), "")+`}`)
	habits := []string{"random-ca", "find-deployment"}
	version := func(args ...string) string { return r.Manifest(append(args, habits...)...) }
	r.Run(habits...)
	r.Settle(2)

	r.preview("").require(t, 0, "Nothing would happen.")
	r.preview(version("no-service")).require(t, 2, "2 Services the operator would no longer maintain")
	r.preview(version("finalizer", "two-step", "read-your-writes", "--version=2", "--write=apply")).require(t, 2,
		"Restarts 2 StatefulSets, 2 pods; deletes 1 ConfigMap;", "status.migrated", "metadata.finalizers")

	result := r.preview(version("on-delete", "password", "--version=2"), "-o", "markdown")
	result.require(t, 2, "**Restarts nothing; deletes nothing;", "2 StatefulSets would be changed", `+     "db://admin:(hidden)"`)
	require.NotContains(t, result.out, "generated-")

	set, err := r.Kubectl("get", "--namespace", r.Namespace, "replicasets", "--output=jsonpath={.items[*].status.replicas}")
	require.NoError(t, err)
	require.Equal(t, "1", set, "the ReplicaSet has adopted a copy")
}

func TestPreviewCountsWhatGoesWithANamespaceOrADefinition(t *testing.T) {
	r := newRehearsed(t, "contents")
	doomed := r.Cluster.Namespace("doomed")
	r.Apply(doomed, `{apiVersion: v1, kind: Secret, metadata: {name: only}}`)
	r.AddDatabases(3, "replicas: 0, obsolete: "+doomed)
	r.Run()
	r.Settle(0)
	// The namespace also has the ConfigMap and the ServiceAccount that each one gets.
	r.preview(r.Manifest("delete-namespace")).require(t, 2, "deletes 1 Namespace, and 3 objects in them", doomed+" (and 3 objects with it)")
	r.preview(r.Manifest("delete-definition")).require(t, 2, "databases."+r.Group+" (and 3 objects with it)")
}

func TestPreviewOfAnyFile(t *testing.T) {
	r := newRehearsed(t, "files")
	settings := func(text string) string {
		return `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {text: ` + text + `}}`
	}
	r.Apply(r.Namespace, settings("old"))
	r.AddDatabases(2, "replicas: 1")
	r.Run("finalizer")
	r.Settle(2)

	r.preview(settings("new")).require(t, 2, "2 ConfigMaps would be changed", `+ "new"`)
	r.preview(r.Manifest("finalizer", "--version=2")+"---\n"+settings("newer")).require(t, 2, "Restarts 2 StatefulSets", `+ "newer"`)
	r.preview(r.Database("tenant-0", r.Name("0"), "replicas: 1, loop: true")).require(t, 2, "the operator is looping")
	r.preview("", "--delete", "database."+r.Group+"/"+r.Name("1"), "--object-namespace", "tenant-1").require(t, 2,
		"deletes 2 ConfigMaps, 1 Database, 1 Pod, 1 Service, 1 StatefulSet", "tenant-1/"+r.Name("1-backup"))

	definition, err := r.Kubectl("get", "crd", "databases."+r.Group, "--output=yaml")
	require.NoError(t, err)
	r.preview(strings.Replace(definition, "plural: databases", "plural: databases\n    shortNames: [dbs]", 1)).require(t, 1, "cannot rehearse CustomResourceDefinition databases."+r.Group)
	r.Await("the stand-ins to go with their pods", func() error {
		if left, err := r.Kubectl("get", "--namespace", r.Namespace, "configmaps", "--selector", preview.Label, "--output=name"); left != "" || err != nil {
			return fmt.Errorf("%s %w", left, err)
		}
		return nil
	})
}

// Each change is previewed and then made. The objects that the operator then changes, by the audit log, must be those foretold.
func TestPreviewForetellsWhatThenHappens(t *testing.T) {
	r := newRehearsed(t, "truth")
	r.AddDatabases(2, "replicas: 1, obsolete: "+r.Name("old"))
	r.Apply("tenant-0", `{apiVersion: v1, kind: ConfigMap, metadata: `+r.Meta("tenant-0", r.Name("old"), "")+`}`)
	r.Run()
	r.Settle(2)
	upgrade := []string{"finalizer", "two-step", "password", "read-your-writes", "--version=2", "--write=merge"}
	edits := r.Database("tenant-0", r.Name("0"), "replicas: 1, size: large") + "\n---\n" + r.Database("tenant-0", r.Name("new"), "replicas: 1")
	for _, change := range []struct {
		file  string
		apply func()
		pods  int
	}{
		{r.Manifest(upgrade...), func() { r.Run(upgrade...) }, 2},
		{edits, func() { r.Apply("tenant-0", edits) }, 3},
	} {
		result := r.preview(change.file, "-o", "json")
		result.require(t, 2)
		var report struct{ Findings []preview.Finding }
		require.NoError(t, json.Unmarshal([]byte(result.out), &report))
		foretold := sets.Set[string]{}
		for _, f := range report.Findings {
			resource, _, _ := strings.Cut(f.Resource, ".")
			foretold.Insert(fmt.Sprint(f.Action, " ", resource, " ", f.Path(), " ", f.Effects))
		}
		before, began := r.snapshot(), time.Now()
		change.apply()
		r.Await("what was foretold to happen, and nothing else", func() error {
			if real := r.changesSince(began, before); !real.Equal(foretold) {
				return fmt.Errorf("not foretold: %v; did not happen: %v", sets.List(real.Difference(foretold)), sets.List(foretold.Difference(real)))
			}
			return nil
		})
		r.Settle(change.pods)
		require.Equal(t, foretold, r.changesSince(began, before))
	}
}

// snapshot has the resourceVersion of what the operator keeps, and the UID of each pod.
func (r rehearsed) snapshot() map[string]string {
	text, err := r.Kubectl("get", "configmaps,secrets,services,statefulsets,pods,databases."+r.Group, "--all-namespaces", "--selector", r.Selector(), "--output=json")
	require.NoError(r.t, err)
	var list unstructured.UnstructuredList
	require.NoError(r.t, list.UnmarshalJSON([]byte(text)))
	found := map[string]string{}
	for _, item := range list.Items {
		name := strings.ToLower(item.GetKind()) + "s " + item.GetNamespace() + "/" + item.GetName()
		found[name] = map[string]string{"Pod": string(item.GetUID()), "StatefulSet": fmt.Sprint(item.GetGeneration())}[item.GetKind()]
		found[name] = cmp.Or(found[name], item.GetResourceVersion())
	}
	return found
}

func (r rehearsed) changesSince(began time.Time, before map[string]string) sets.Set[string] {
	real, now := sets.Set[string]{}, r.snapshot()
	for _, write := range r.Audit(r.Namespace) {
		name := write.Resource + " " + write.Namespace + "/" + write.Name
		pod := "pods " + write.Namespace + "/" + write.Name + "-0"
		switch {
		case write.Start.Before(began) || !write.MayStore() || write.Code >= 300 || before[name] == now[name]:
		case now[name] == "":
			real.Insert("Delete " + name + " []")
		case before[name] == "" && write.Resource != "databases":
			real.Insert("Create " + name + " []")
		case write.Resource == "statefulsets" && now[pod] != before[pod]:
			real.Insert("Change " + name + " [Restart]")
		default:
			real.Insert("Change " + name + " []")
		}
	}
	return real
}
