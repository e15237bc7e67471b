//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/audit"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
)

const shardedControllerManager = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: %[1]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:controller:replication-controller"}
subjects: [{kind: ServiceAccount, name: default, namespace: %[1]s}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: lock}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-controller-manager], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: lock}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lock}
subjects: [{kind: ServiceAccount, name: default, namespace: %[1]s}]
---
apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata: {name: replication}
spec:
  selector: {matchLabels: {app: replication}}
  leaderElection: {type: Lease, name: kube-controller-manager}
  resources: [{apiGroups: [""], resources: [replicationcontrollers, pods]}]
  root: {shards: 3}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: replication}
spec:
  replicas: 3
  selector: {matchLabels: {app: replication}}
  template:
    metadata:
      labels: {app: replication}
      annotations: {ctrlmesh.dev/inject: "true", ctrlmesh.dev/sharding-config: replication}
    spec:
      containers:
      - name: controller-manager
        image: ctrlmesh.dev/controller-manager:dev
        args: [--controllers=replicationcontroller-controller, --secure-port=0, --leader-elect-resource-namespace=%[1]s]
`

// A controller that missed a pod would make one too many, and two that shared a namespace would both make its pods.
// The cluster's own controller manager must have this controller switched off.
func TestKubeControllerManagerRunsAsThreeShards(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	ns := c.Namespace("kcm")
	c.Apply(ns, fmt.Sprintf(shardedControllerManager, ns))
	c.AwaitConfig(ns, "replication", "three shards", func(config *v1alpha1.ShardingConfig) error {
		return harness.HasCondition(config, v1alpha1.ConditionReady, metav1.ConditionTrue)
	})

	tenants, labels := c.Tenants(12), map[string]string{"test": ns}
	var controllers []*corev1.ReplicationController
	for _, tenant := range tenants {
		rc := &corev1.ReplicationController{
			ObjectMeta: metav1.ObjectMeta{Namespace: tenant, Name: ns},
			Spec: corev1.ReplicationControllerSpec{Replicas: new(int32(3)), Template: &corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				// No such scheduler runs, so the pods cost the node nothing.
				Spec: corev1.PodSpec{SchedulerName: "none", Containers: []corev1.Container{{Name: "c", Image: "ctrlmesh.dev/pause:dev"}}},
			}},
		}
		t.Cleanup(func() {
			assert.NoError(t, c.Client.DeleteAllOf(context.Background(), &corev1.Pod{}, client.InNamespace(tenant), client.MatchingLabels(labels)))
		})
		c.Create(rc)
		controllers = append(controllers, rc)
	}
	awaitReplicas := func(want int) {
		for _, rc := range controllers {
			c.Await("the replicas in "+rc.Namespace, func() error {
				if err := c.Client.Get(t.Context(), client.ObjectKeyFromObject(rc), rc); err != nil {
					return err
				}
				if pods := len(c.Pods(rc.Namespace, "test="+ns)); pods != want || int(rc.Status.Replicas) != want {
					return fmt.Errorf("%d pods, and status has %d", pods, rc.Status.Replicas)
				}
				return nil
			})
		}
	}
	awaitReplicas(3)
	for _, rc := range controllers {
		c.Update(rc, func() { rc.Spec.Replicas = new(int32(1)) })
	}
	awaitReplicas(1)

	writes := func() []audit.Request {
		return slices.DeleteFunc(c.Writes(ns, "pods", "replicationcontrollers"), func(w audit.Request) bool { return w.Code >= 300 })
	}
	require.Len(t, harness.DistinctValues(c.SoleWriters(len(tenants), writes, audit.ByNamespace)), 3)
	verbs := map[string]int{}
	for _, write := range writes() {
		verbs[write.Verb]++
	}
	require.Equal(t, 3*len(tenants), verbs["create"])
	require.Equal(t, 2*len(tenants), verbs["delete"])
}
