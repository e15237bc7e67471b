//go:build e2e

package e2e

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/cli"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
)

// newRestless runs an operator whose Databases, in tenant-0 and so on, have the given habits and are named after them.
func newRestless(t testing.TB, prefix string, habits ...string) *harness.Quirks {
	q := harness.New(t).NewQuirks(prefix)
	q.Meshed = true
	for i, tenant := range q.Tenants(len(habits)) {
		q.Apply(tenant, q.Database(tenant, q.Name(habits[i]), "habit: "+habits[i]))
	}
	return q
}

// repeat runs a step at a pace until the test ends, or until it is stopped.
func repeat(t *testing.T, pace time.Duration, step func(ctx context.Context, i int)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for i, ticks := 0, time.Tick(pace); ctx.Err() == nil; i++ {
			step(ctx, i)
			select {
			case <-ticks:
			case <-ctx.Done():
			}
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func writeFindings(q *harness.Quirks) (lines []string) {
	text, _ := cliTry("check", "--namespace", q.Namespace, "deployment/"+harness.QuirksName) // Other checks may fail.
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > 1 && words[1] == "writes" {
			lines = append(lines, line)
		}
	}
	return lines
}

func TestJournalFindsLoopsAndFights(t *testing.T) {
	t.Parallel()
	q := newRestless(t, "journal", "stamp", "map-order", "last-applied", "scaled", "heartbeat", "edited", "resend")
	q.Run("restless", "--step=50ms")
	start := time.Now()
	repeat(t, 10*time.Second, func(ctx context.Context, _ int) {
		set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: "tenant-3", Name: q.Name("scaled")}}
		scale := &autoscalingv1.Scale{Spec: autoscalingv1.ScaleSpec{Replicas: 1}}
		_ = q.Client.SubResource("scale").Update(ctx, set, client.WithSubResourceBody(scale), client.FieldOwner("autoscaler")) // It may not exist yet.
	})
	repeat(t, time.Second, func(_ context.Context, i int) {
		_, _ = q.Kubectl("patch", "--namespace=tenant-5", "databases."+q.Group, q.Name("edited"), "--type=merge", fmt.Sprintf(`--patch={"spec":{"size":%d}}`, i%2))
	})
	wanted := []string{
		fmt.Sprintf("changing spec.replicas of statefulsets.apps tenant-3/%s, and autoscaler changes it back", q.Name("scaled")),
		fmt.Sprintf("changing status.lastReconciled of databases.%s tenant-0/%s, with nobody", q.Group, q.Name("stamp")),
		fmt.Sprintf("containers[name=database].env of statefulsets.apps tenant-1/%s, with nobody", q.Name("map-order")),
		fmt.Sprintf("changing metadata.annotations.last-applied of statefulsets.apps tenant-2/%s, with nobody", q.Name("last-applied")),
	}
	var events corev1.EventList
	q.Await("an Event on the workload for each", func() error {
		err := q.Client.List(t.Context(), &events, client.InNamespace(q.Namespace), client.MatchingFields{"involvedObject.kind": "Deployment", "type": "Warning"})
		if err == nil && len(events.Items) < len(wanted) {
			err = fmt.Errorf("there are %d", len(events.Items))
		}
		return err
	})
	t.Logf("all were found after %s", time.Since(start))
	lines := writeFindings(q)
	require.Len(t, lines, len(wanted), "the heartbeat and the edited object are no findings")
	for i, want := range wanted {
		assert.Contains(t, lines[i], want)
		assert.Contains(t, fmt.Sprint(events.Items), want)
	}

	why := func(object, namespace string) string {
		return cliRun(t, "why", object, "--namespace", namespace, "--operator-namespace", q.Namespace)
	}
	assert.Regexp(t, `update statefulsets.apps \S+  200 OK, \S+ after statefulsets.apps/\S+ was modified`, why("sts/"+q.Name("scaled"), "tenant-3"))
	assert.Regexp(t, `(?s)No journal has a write.*reach back.*kube-controller-manager`, why("configmap/kube-root-ca.crt", "tenant-3"))
	_, err := q.Kubectl("delete", "--namespace=tenant-0", "databases."+q.Group, q.Name("stamp"))
	require.NoError(t, err)
	assert.Regexp(t, `(?s)by this pod.*status.lastReconciled.*does not exist`, why("databases."+q.Group+"/"+q.Name("stamp"), "tenant-0"))

	// The loops change StatefulSets about as often as "resend" leaves one as it is.
	_, err = q.Kubectl("delete", "databases."+q.Group, "--all-namespaces", "--field-selector", "metadata.name!="+q.Name("resend"))
	require.NoError(t, err)
	q.Await("top to show waste", func() error {
		text := cliRun(t, "top", "--namespace", q.Namespace)
		if !regexp.MustCompile(`Waste: \d+% of the writes of \S+ to statefulsets.apps change nothing`).MatchString(text) {
			return errors.New(text)
		}
		return nil
	})
}

func TestShardsFight(t *testing.T) {
	t.Parallel()
	q := newRestless(t, "fight", "create", "delete")
	q.Replicas = 2
	q.Apply(q.Namespace, fmt.Sprintf(`{apiVersion: ctrlmesh.dev/v1alpha1, kind: ShardingConfig, metadata: {name: quirks}, spec: {
		selector: {matchLabels: {app: quirks}}, leaderElection: {type: Lease, name: quirks}, root: {shards: 1}, limits: [{name: other, namespaces: [tenant-1]}],
		resources: [{apiGroups: [%s], resources: [databases]}, {apiGroups: [""], resources: [configmaps], sharedNamespaces: [%s]}]}}`, q.Group, q.Namespace))
	q.Run("restless")
	_, err := q.Kubectl("wait", "--namespace", q.Namespace, "shardingconfig/quirks", "--timeout=4m", `--for=jsonpath={.status.conditions[?(@.type=="Working")].reason}=ShardsFight`)
	require.NoError(t, err)
	assert.Regexp(t, `configmaps \S+/contested, and shard "\w+" \(pod quirks-`, cliRun(t, "status", "--namespace", q.Namespace))
}

// lockedText is written by a command while a test reads it.
type lockedText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lockedText) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(data)
}

func (l *lockedText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func TestTapFollowsPods(t *testing.T) {
	t.Parallel()
	q := harness.New(t).NewQuirks("tap")
	q.Meshed = true
	q.Run("password")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var out, said lockedText
	ended := make(chan int, 1)
	go func() {
		ended <- cli.Run(ctx, []string{"ctrlmesh", "tap", "--namespace", q.Namespace, "deployment/quirks", "--diff", "-o", "json"}, genericiooptions.IOStreams{Out: &out, ErrOut: &said})
	}()
	await := func(text *lockedText, want string) {
		q.Await(want, func() error {
			if !strings.Contains(text.String(), want) {
				return errors.New(text.String() + said.String())
			}
			return nil
		})
	}
	await(&said, "Following")
	made := 0
	q.Await("a Secret to be tapped", func() error { // The tap may not be open yet.
		made++
		q.Apply(q.Namespace, q.Database(q.Namespace, fmt.Sprint("db-", made), "replicas: 0"))
		if q.Settle(0); !strings.Contains(out.String(), `"path": "data.password"`) {
			return errors.New(out.String() + said.String())
		}
		return nil
	})
	q.Run("password", "--version=2")
	await(&out, q.Pods(q.Namespace, "app=quirks")[0].Name)
	stop()
	require.Zero(t, <-ended)
	assert.Contains(t, said.String(), "0 entries were dropped")
	assert.NotContains(t, out.String(), base64.StdEncoding.EncodeToString([]byte("generated")))
}
