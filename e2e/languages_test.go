//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/audit"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
)

// noteOperator is one of the examples that count the words of Notes, in a namespace of its own.
type noteOperator struct {
	*harness.Cluster
	t                      *testing.T
	namespace, name, group string
	tenants                []string
	words                  int
}

func (o *noteOperator) note(namespace string) *unstructured.Unstructured {
	note := &unstructured.Unstructured{}
	note.SetAPIVersion(o.group + "/v1")
	note.SetKind("Note")
	note.SetNamespace(namespace)
	note.SetName(o.namespace)
	return note
}

// owners lengthens each tenant's Note, and returns the pods that counted its words.
func (o *noteOperator) owners() map[string]string {
	o.t.Helper()
	o.words++
	for _, tenant := range o.tenants {
		note := o.note(tenant)
		note.Object["spec"] = map[string]any{"text": strings.Repeat("word ", o.words)}
		o.Await("a Note", func() error {
			return o.Client.Apply(o.t.Context(), client.ApplyConfigurationFromUnstructured(note), client.FieldOwner("e2e"))
		})
	}
	owners := map[string]string{}
	for _, tenant := range o.tenants {
		o.Await("the Note in "+tenant, func() error {
			note := o.note(tenant)
			if err := o.Client.Get(o.t.Context(), client.ObjectKeyFromObject(note), note); err != nil {
				return err
			}
			if words, _, _ := unstructured.NestedInt64(note.Object, "status", "words"); int(words) != o.words {
				return fmt.Errorf("its status is %v", note.Object["status"])
			}
			owners[tenant], _, _ = unstructured.NestedString(note.Object, "status", "reconciledBy")
			return nil
		})
	}
	return owners
}

func (o *noteOperator) leaders() map[string]string {
	status := o.AwaitConfig(o.namespace, o.name, "Ready", func(config *v1alpha1.ShardingConfig) error {
		return harness.HasCondition(config, v1alpha1.ConditionReady, metav1.ConditionTrue)
	})
	leaders := map[string]string{}
	for _, shard := range status.Shards {
		leaders[shard.Name] = shard.Leader
	}
	return leaders
}

func (o *noteOperator) throttle() v1alpha1.CircuitBreakerStatus {
	var breaker v1alpha1.CircuitBreaker
	require.NoError(o.t, o.Client.Get(o.t.Context(), client.ObjectKey{Namespace: o.namespace, Name: "slow"}, &breaker))
	return breaker.Status
}

func TestPythonOperator(t *testing.T) {
	t.Parallel()
	testNoteOperator(t, "python")
}

func TestNodeOperator(t *testing.T) {
	t.Parallel()
	testNoteOperator(t, "node")
}

func testNoteOperator(t *testing.T, language string) *noteOperator {
	c := harness.New(t)
	o := &noteOperator{Cluster: c, t: t, namespace: c.Namespace(language), name: language + "-operator", group: language + ".example.com", tenants: c.Tenants(6)}
	c.Apply("", c.ReadFile("examples/"+language+"/crd.yaml"))
	c.Await("the CRD", func() error {
		return client.IgnoreNotFound(c.Client.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "none"}, o.note("default")))
	})
	// With a canary, a namespace can move while the number of pods stays.
	c.Apply("", strings.NewReplacer(language+"-system", o.namespace, "shards: 2", "shards: 1\n    canary: {namespaces: [tenant-0, tenant-1]}").
		Replace(c.ReadFile("examples/"+language+"/operator.yaml")))
	leaders := o.leaders()
	pods := c.AwaitPods(o.namespace, "app="+o.name, 2)
	requireOwners := func(canary ...string) {
		t.Helper()
		for tenant, pod := range o.owners() {
			if slices.Contains(canary, tenant) {
				require.Equal(t, leaders["canary"], pod, tenant)
			} else {
				require.Equal(t, leaders["0"], pod, tenant)
			}
		}
	}
	requireOwners("tenant-0", "tenant-1")

	config := &v1alpha1.ShardingConfig{ObjectMeta: metav1.ObjectMeta{Namespace: o.namespace, Name: o.name}}
	c.Update(config, func() { config.Spec.Root.Canary.Namespaces = []v1alpha1.NamespacePattern{"tenant-1", "tenant-2"} })
	require.Equal(t, leaders, o.leaders())
	requireOwners("tenant-1", "tenant-2")

	c.Apply(o.namespace, fmt.Sprintf(`
apiVersion: ctrlmesh.dev/v1alpha1
kind: CircuitBreaker
metadata: {name: slow}
spec:
  selector: {}
  rules:
  - {name: all, action: Throttle, rate: {requests: 1, interval: 1s}, match: {resources: [{apiGroups: [%s]}]}}
`, o.group))
	o.Await("the Notes to be reconciled under a throttle that bites", func() error {
		requireOwners("tenant-1", "tenant-2")
		if status := o.throttle(); status.Enforcing != "2/2" || status.Rules[0].Delayed == 0 {
			return fmt.Errorf("its status is %+v", status)
		}
		return nil
	})

	for i, pod := range c.AwaitPods(o.namespace, "app="+o.name, 2) {
		assert.Equal(t, pods[i].UID, pod.UID)
		assert.Zero(t, pod.Status.ContainerStatuses[0].RestartCount, pod.Name)
	}
	writes := c.Writes(o.namespace, "notes")
	require.NotEmpty(t, writes)
	require.Empty(t, audit.Judge(writes, audit.ByNamespace))
	return o
}
