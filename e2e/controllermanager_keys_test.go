//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/audit"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
)

// keyedControllerManager runs some of Kubernetes' controllers in namespace 1. They may write only in namespace 2, and a
// policy keeps the cluster's own controllers out of that.
const keyedControllerManager = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[2]s}}
    resourceRules:
    - {apiGroups: ["", apps, batch], apiVersions: ["*"], operations: ["*"], resources: [pods, jobs/status, deployments, deployments/status, replicasets, replicasets/status]}
  validations: [{expression: 'request.userInfo.username in ["tester", "system:serviceaccount:%[1]s:default"]'}]
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: %[1]s}, spec: {policyName: %[1]s, validationActions: [Deny]}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %[1]s},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}, subjects: [{kind: ServiceAccount, name: default, namespace: %[1]s}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: work, namespace: %[2]s},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}, subjects: [{kind: ServiceAccount, name: default, namespace: %[1]s}, {kind: User, name: tester}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: lock},
 rules: [{apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-controller-manager], verbs: [get, update]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: lock},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lock}, subjects: [{kind: ServiceAccount, name: default, namespace: %[1]s}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: controllers}
spec:
  replicas: 3
  selector: {matchLabels: {app: controllers}}
  template:
    metadata:
      labels: {app: controllers}
      annotations: {ctrlmesh.dev/inject: "true", ctrlmesh.dev/sharding-config: controllers}
    spec:
      containers:
      - name: controller-manager
        image: ctrlmesh.dev/controller-manager:dev
        args: ["--controllers=%[3]s", --secure-port=0, --leader-elect-resource-namespace=%[1]s]
`

// idlePod costs the node nothing, since no such scheduler runs.
var idlePod = corev1.PodSpec{SchedulerName: "none", Containers: []corev1.Container{{Name: "c", Image: "ctrlmesh.dev/pause:dev"}}}

// keyedControllers serve parents named parent-N, all in the namespace work.
type keyedControllers struct {
	*harness.Cluster
	t               *testing.T
	namespace, work string
	tester          client.Client
	config          *v1alpha1.ShardingConfig
}

const parents = 12

func startKeyedControllers(t *testing.T, controllers string, resources []v1alpha1.ShardedResources) *keyedControllers {
	c := harness.New(t)
	k := &keyedControllers{Cluster: c, t: t, namespace: c.Namespace("kcm"), work: c.Namespace("work")}
	k.config = &v1alpha1.ShardingConfig{ObjectMeta: metav1.ObjectMeta{Namespace: k.namespace, Name: "controllers"}, Spec: v1alpha1.ShardingConfigSpec{
		Selector:       metav1.LabelSelector{MatchLabels: map[string]string{"app": "controllers"}},
		LeaderElection: v1alpha1.LeaderElection{Type: "Lease", Name: "kube-controller-manager"}, Resources: resources, Root: v1alpha1.Root{Shards: 2},
	}}
	c.Create(k.config)
	c.Apply(k.namespace, fmt.Sprintf(keyedControllerManager, k.namespace, k.work, controllers))
	config := rest.CopyConfig(c.Config)
	config.Impersonate.UserName = "tester"
	var err error
	k.tester, err = client.New(config, client.Options{Mapper: c.Client.RESTMapper()})
	require.NoError(t, err)
	c.Await("the policy", func() error {
		err := c.Client.Create(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: k.work, Name: "probe"}, Spec: idlePod}, client.DryRunAll)
		if err == nil || !strings.Contains(err.Error(), "ValidatingAdmissionPolicy") {
			return errors.Join(errors.New("it is not in force"), err)
		}
		return nil
	})
	k.awaitReady()
	return k
}

func (k *keyedControllers) awaitReady() {
	k.AwaitConfig(k.namespace, k.config.Name, "the shards", func(config *v1alpha1.ShardingConfig) error {
		return harness.HasCondition(config, v1alpha1.ConditionReady, metav1.ConditionTrue)
	})
}

func (k *keyedControllers) awaitPods(n int) (pods []corev1.Pod) {
	k.Await(fmt.Sprint(n, " pods"), func() error {
		if pods = k.Pods(k.work, ""); len(pods) != n {
			return fmt.Errorf("there are %d", len(pods))
		}
		return nil
	})
	return pods
}

// judge requires one writer for each parent and its descendants, and returns how often each verb was used on pods.
func (k *keyedControllers) judge() map[string]int {
	parentOf := func(r audit.Request) string { return regexp.MustCompile(`^parent-\d+`).FindString(r.Name) }
	writes := slices.DeleteFunc(k.Writes(k.namespace, "pods", "jobs", "deployments", "replicasets"), func(w audit.Request) bool { return w.Code >= 300 })
	verbs := map[string]int{}
	for _, write := range writes {
		if write.Resource == "pods" {
			verbs[write.Verb]++
		}
	}
	writes = slices.DeleteFunc(writes, func(w audit.Request) bool { return w.Name == "" }) // The log has no name for generateName.
	require.Empty(k.t, audit.Judge(writes, parentOf))
	last := map[string]string{}
	for parent, terms := range audit.Terms(writes, parentOf) {
		last[parent] = terms[len(terms)-1].Pod
	}
	require.Len(k.t, last, parents)
	require.Len(k.t, harness.DistinctValues(last), 3)
	return verbs
}

func TestEveryJobGetsExactlyItsPods(t *testing.T) {
	t.Parallel()
	var recipe v1alpha1.ShardingConfig
	require.NoError(t, yaml.UnmarshalStrict([]byte(harness.New(t).ReadFile("recipes/job-controller/shardingconfig.yaml")), &recipe))
	k := startKeyedControllers(t, "job-controller", recipe.Spec.Resources)
	for i := range parents {
		job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: k.work, Name: fmt.Sprint("parent-", i)}}
		job.Spec.Completions, job.Spec.Template.Spec = new(int32(2)), idlePod
		job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
		require.NoError(t, k.tester.Create(t.Context(), job))
	}
	k.awaitPods(parents)
	k.Update(k.config, func() { k.config.Spec.Root.Shards = 3 })
	k.awaitReady()
	for _, n := range []int{parents, 2 * parents} {
		for _, pod := range k.awaitPods(n) {
			require.NoError(t, k.tester.Status().Patch(t.Context(), &pod, client.RawPatch(client.Merge.Type(), []byte(`{"status":{"phase":"Succeeded"}}`))))
		}
	}
	k.Await("the Jobs to complete", func() error {
		var jobs batchv1.JobList
		require.NoError(t, k.Client.List(t.Context(), &jobs, client.InNamespace(k.work)))
		if i := slices.IndexFunc(jobs.Items, func(job batchv1.Job) bool { return job.Status.CompletionTime == nil || job.Status.Succeeded != 2 }); i >= 0 {
			return fmt.Errorf("%s has %+v", jobs.Items[i].Name, jobs.Items[i].Status)
		}
		return nil
	})
	verbs := k.judge()
	require.Equal(t, []int{2 * parents, 0}, []int{verbs["create"], verbs["delete"]})
}

func TestDeploymentsKeepTheirReplicaSetsAndPods(t *testing.T) {
	t.Parallel()
	byLabel := &v1alpha1.ShardKey{Label: "parent", Missing: v1alpha1.MissingByName}
	k := startKeyedControllers(t, "deployment-controller,replicaset-controller", []v1alpha1.ShardedResources{
		{APIGroups: []string{"apps"}, Resources: []string{"deployments"}, ShardBy: v1alpha1.ShardByName},
		{APIGroups: []string{"apps"}, Resources: []string{"replicasets"}, ShardBy: v1alpha1.ShardByKey, Key: byLabel},
		{APIGroups: []string{""}, Resources: []string{"pods"}, ShardBy: v1alpha1.ShardByKey, Key: byLabel},
	})
	var deployments []*appsv1.Deployment
	for i := range parents {
		labels := map[string]string{"parent": fmt.Sprint("parent-", i)}
		deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: k.work, Name: labels["parent"]}, Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(2)), Selector: &metav1.LabelSelector{MatchLabels: labels}, Strategy: appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: idlePod},
		}}
		require.NoError(t, k.tester.Create(t.Context(), deployment))
		deployments = append(deployments, deployment)
	}
	k.awaitPods(2 * parents)
	k.Update(k.config, func() { k.config.Spec.Root.Shards = 3 })
	k.awaitReady()
	for _, deployment := range deployments {
		require.NoError(t, k.tester.Patch(t.Context(), deployment, client.RawPatch(client.Merge.Type(), []byte(`{"spec":{"template":{"metadata":{"labels":{"revision":"2"}}}}}`))))
	}
	k.Await("the new pods", func() error {
		if n := len(k.Pods(k.work, "revision=2")); n != 2*parents {
			return fmt.Errorf("there are %d", n)
		}
		return nil
	})
	k.awaitPods(2 * parents)
	var sets appsv1.ReplicaSetList
	require.NoError(t, k.Client.List(t.Context(), &sets, client.InNamespace(k.work)))
	require.Len(t, sets.Items, 2*parents)
	verbs := k.judge()
	require.Equal(t, []int{4 * parents, 2 * parents}, []int{verbs["create"], verbs["delete"]})
}
