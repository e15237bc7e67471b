//go:build e2e && slow

package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestRubyOperator(t *testing.T) {
	t.Parallel()
	testNoteOperator(t, "ruby")
}

// Not parallel: it stops the manager. fabric8 times a lock by its own setting, 15 s here, and not by the record's.
func TestJavaOperator(t *testing.T) {
	o := testNoteOperator(t, "java")
	o.Apply(o.namespace, `{apiVersion: v1, kind: Pod, metadata: {name: stray, labels: {app: stray}},
		spec: {serviceAccountName: java-operator, containers: [{name: operator, image: "ctrlmesh.dev/java-operator:dev"}]}}`)
	awaitContainerLog(o.Cluster, o.namespace, "stray", "operator", "the leader is ctrlmesh.dev/")
	start := o.StopManager()
	time.Sleep(40 * time.Second)
	var lock coordinationv1.Lease
	require.NoError(t, o.Client.Get(t.Context(), client.ObjectKey{Namespace: o.namespace, Name: o.name}, &lock))
	require.Contains(t, *lock.Spec.HolderIdentity, "ctrlmesh.dev/")

	start()
	_, err := o.Kubectl("delete", "deployment,shardingconfig", o.name, "--namespace", o.namespace)
	require.NoError(t, err)
	awaitContainerLog(o.Cluster, o.namespace, "stray", "operator", "the leader is stray")
}
