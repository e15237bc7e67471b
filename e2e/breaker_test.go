//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// awaitEnforced waits until the current generation of a breaker or fault is Ready, or has one of the other reasons.
func awaitEnforced(t testing.TB, c *harness.Cluster, object client.Object, status *v1alpha1.Enforcement, others ...string) {
	c.Await(object.GetName()+" to be enforced", func() error {
		if err := c.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object); err != nil {
			return err
		}
		ready := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
		if ready == nil || ready.ObservedGeneration != object.GetGeneration() || ready.Status != metav1.ConditionTrue && !slices.Contains(others, ready.Reason) {
			return fmt.Errorf("its condition is %+v", ready)
		}
		return nil
	})
}

// createUnscheduledPods makes pods that cost the node nothing.
func createUnscheduledPods(t *testing.T, c *harness.Cluster, namespace, owner string, n int) {
	var group errgroup.Group
	group.SetLimit(4)
	for i := range n {
		group.Go(func() error {
			return c.Client.Create(t.Context(), &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint(owner, "-", i), Labels: map[string]string{"owner": owner}},
				Spec: corev1.PodSpec{
					SchedulerName: "none", ServiceAccountName: "sweeper", Containers: []corev1.Container{{Name: "app", Image: "ctrlmesh.dev/pause:dev"}},
				},
			})
		})
	}
	require.NoError(t, group.Wait())
}

// TestBreakerStopsMassDeletion is not parallel, since it stops the manager.
func TestBreakerStopsMassDeletion(t *testing.T) {
	c := harness.New(t)
	ns := c.Namespace("breaker")
	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: ns, Name: name} }
	c.Apply(ns, c.ReadFile("examples/sweeper/breaker.yaml"))
	c.Apply(ns, c.ReadFile("examples/sweeper/operator.yaml"))
	createUnscheduledPods(t, c, ns, "shop", 200)
	sweepers := c.AwaitPods(ns, "app=sweeper", 3)
	breaker := &v1alpha1.CircuitBreaker{ObjectMeta: named("sweeper")}
	awaitEnforced(t, c, breaker, &breaker.Status.Enforcement)
	awaitRefusals := func(pods []corev1.Pod) {
		c.Await("every shard to be refused in every way", func() error {
			for _, pod := range pods {
				// The fence has the first word on a deletecollection, which could reach other shards.
				for way, by := range map[string]string{"delete": "rule pod-deletes", "eviction": "rule pod-deletes", "deletecollection": "cannot deletecollection"} {
					if logs := c.Logs(ns, pod.Name, "operator"); !strings.Contains(logs, " "+way+" failed: ctrlmesh: "+by) {
						return fmt.Errorf("%s has logged no refused %s", pod.Name, way)
					}
				}
			}
			return nil
		})
	}

	// A fault blinds the sweeper until the manager is down, and must then end by itself.
	c.Apply(ns, `{apiVersion: ctrlmesh.dev/v1alpha1, kind: FaultInjection, metadata: {name: blind}, spec: {selector: {}, duration: 1h,
		faults: [{name: lists, match: {resources: [{resources: [pods], verbs: [list]}]}, percent: 100, abort: {httpStatus: 500}}]}}`)
	blind := &v1alpha1.FaultInjection{ObjectMeta: named("blind")}
	awaitEnforced(t, c, blind, &blind.Status.Enforcement)
	c.Update(blind, func() {
		blind.Spec.Duration.Duration = time.Since(blind.CreationTimestamp.Time).Round(time.Second) + 15*time.Second
	})
	awaitEnforced(t, c, blind, &blind.Status.Enforcement, "Expired")
	startManager := c.StopManager()
	require.NoError(t, c.Client.Delete(t.Context(), &corev1.ConfigMap{ObjectMeta: named("owners")}))
	awaitRefusals(sweepers)
	require.Len(t, c.Pods(ns, "owner=shop"), 190)

	opened := time.Now()
	c.Await("every shard to renew its lock while the breaker is open", func() error {
		for _, shard := range []string{"0", "1", "2"} {
			lock := &coordinationv1.Lease{ObjectMeta: named(ledger.ShardLockName("sweeper", shard))}
			if err := c.Client.Get(t.Context(), client.ObjectKeyFromObject(lock), lock); err != nil {
				return err
			}
			if lock.Spec.RenewTime == nil || !lock.Spec.RenewTime.After(opened) {
				return fmt.Errorf("shard %s has not", shard)
			}
		}
		return nil
	})
	for _, pod := range c.Pods(ns, "app=sweeper") {
		assert.Zero(t, pod.Status.ContainerStatuses[0].RestartCount, "%s lost its lock", pod.Name)
	}

	startManager()
	for _, pod := range sweepers {
		c.DeletePod(ns, pod.Name)
	}
	awaitRefusals(c.AwaitPods(ns, "app=sweeper", 3))
	require.Len(t, c.Pods(ns, "owner=shop"), 190)
	writes := c.Writes(ns, "pods")
	require.Len(t, writes, 10, "by the audit log")
	assert.False(t, writes[0].Start.Before(blind.Status.EndsAt.Time), "the fault ended early")
	awaitEnforced(t, c, breaker, &breaker.Status.Enforcement)
	assert.Equal(t, v1alpha1.StateOpen, breaker.Status.State)
	events, err := c.Kubectl("events", "-n", ns, "--for", "circuitbreaker/sweeper")
	require.NoError(t, err, events)
	assert.Contains(t, events, "Rule pod-deletes opened")

	c.Apply(ns, c.ReadFile("examples/sweeper/operator.yaml"))
	createUnscheduledPods(t, c, ns, "departed", 2)
	// A sweep that began before the list was back would spend the new budget.
	c.Await("every shard to have read the list", func() error {
		for _, pod := range c.Pods(ns, "app=sweeper") {
			if !strings.Contains(c.Logs(ns, pod.Name, "operator"), "1 owners") {
				return fmt.Errorf("%s has not", pod.Name)
			}
		}
		return nil
	})
	require.Zero(t, cli.Run(t.Context(), []string{"ctrlmesh", "breaker", "reset", "-n", ns, "sweeper"}, genericiooptions.IOStreams{Out: io.Discard, ErrOut: t.Output()}))
	c.AwaitPods(ns, "owner=departed", 0)
	require.Len(t, c.Pods(ns, "owner=shop"), 190)
}

func TestLostReplyExposesDuplicates(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	ns := c.Namespace("lostreply")
	const orders = 30 // Each loses a reply at even odds.
	count := func(selector string) int {
		list, err := c.Clientset.CoreV1().ConfigMaps(ns).List(t.Context(), metav1.ListOptions{LabelSelector: selector})
		require.NoError(t, err)
		return len(list.Items)
	}
	invoices := func(batch string) int {
		before := count("invoice-for")
		for i := range orders {
			c.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: fmt.Sprint(batch, i), Labels: map[string]string{"order": "open"}}})
		}
		c.Await("every order to be invoiced", func() error {
			if open := count("order=open"); open > 0 {
				return fmt.Errorf("%d are open", open)
			}
			return nil
		})
		return count("invoice-for") - before
	}
	c.Apply(ns, c.ReadFile("examples/lostreply/example.yaml"))
	assert.Greater(t, invoices("buggy-"), orders)

	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "invoicer"}}
	c.Update(deployment, func() {
		deployment.Spec.Template.Labels["fixed"], deployment.Spec.Template.Spec.Containers[0].Env[0].Value = "true", "true"
	})
	fixed := c.AwaitPods(ns, "fixed=true", 1)[0]
	assert.Equal(t, orders, invoices("fixed-"))
	assert.Contains(t, c.Logs(ns, fixed.Name, "operator"), "will retry", "the fixed reconciler must have lost replies too")
}

// BenchmarkRuleChange times an edit of a CircuitBreaker until the last of its pods has acknowledged it, which a proxy
// does only once the rules are in force.
func BenchmarkRuleChange(b *testing.B) {
	const pods, edits = 6, 30
	c := harness.New(b)
	ns := c.Namespace("rule-change")
	c.Apply(ns, c.ReadFile("examples/sweeper/breaker.yaml"))
	c.Apply(ns, fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: idle}, spec: {replicas: %d, selector: {matchLabels: {app: sweeper}},
		template: {metadata: {labels: {app: sweeper, ctrlmesh.dev/inject: "true"}}, spec: {containers: [{name: idle, image: "ctrlmesh.dev/pause:dev"}]}}}}`, pods))
	c.AwaitPods(ns, "app=sweeper", pods)
	breaker := &v1alpha1.CircuitBreaker{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "sweeper"}}
	acks, err := c.Clientset.CoordinationV1().Leases(ns).Watch(b.Context(), metav1.ListOptions{TimeoutSeconds: new(int64(harness.Timeout.Seconds()))})
	require.NoError(b, err)
	defer acks.Stop()

	var times []time.Duration
	for range edits {
		awaitEnforced(b, c, breaker, &breaker.Status.Enforcement)
		start := time.Now()
		c.Update(breaker, func() { breaker.Spec.Rules[0].Rate.Requests++ })
		want := (&rules.Source{Generation: breaker.Generation}).Version()
		for done := map[string]bool{}; len(done) < pods; {
			lease, ok := (<-acks.ResultChan()).Object.(*coordinationv1.Lease)
			require.True(b, ok, "the watch ended")
			if ledger.DecodeReport(lease.Annotations).Traffic.Sources[string(breaker.UID)].Version == want {
				done[lease.Name] = true
			}
		}
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(times[edits/2].Milliseconds()), "p50-ms")
	b.ReportMetric(float64(times[edits-1].Milliseconds()), "max-ms")
}
