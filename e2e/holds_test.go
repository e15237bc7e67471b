//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/audit"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
)

// holding is the quirks operator under a Hold rule on unprompted restarts.
type holding struct {
	*harness.Quirks
	t    *testing.T
	args []string
}

const holdBreaker = `
{apiVersion: ctrlmesh.dev/v1alpha1, kind: CircuitBreaker, metadata: {name: holds}, spec: {selector: {matchLabels: {app: quirks}}, %s
 rules: [{name: restarts, match: {effects: [Restart], unprompted: true}, action: Hold, release: {settle: 1s, %s}}]}}`

// newHolding runs version 1 over some Databases.
func newHolding(t *testing.T, prefix string, owners, replicas int, args ...string) *holding {
	h := &holding{harness.New(t).NewQuirks(prefix), t, args}
	h.Meshed = true
	h.AddDatabases(owners, fmt.Sprint("replicas: ", replicas))
	h.Run(args...)
	h.Settle(owners * replicas)
	return h
}

func (h *holding) hold(spec, release string) {
	h.Apply(h.Namespace, fmt.Sprintf(holdBreaker, spec, release))
	breaker := &v1alpha1.CircuitBreaker{ObjectMeta: metav1.ObjectMeta{Namespace: h.Namespace, Name: "holds"}}
	awaitEnforced(h.t, h.Cluster, breaker, &breaker.Status.Enforcement)
}

func (h *holding) upgrade(args ...string) {
	h.Run(slices.Concat(h.args, []string{"--version=2"}, args)...)
}

func (h *holding) cli(args ...string) string {
	return cliRun(h.t, append(args, "--namespace", h.Namespace)...)
}

func (h *holding) tenant(i int) string { return fmt.Sprint("tenant-", i) }

func (h *holding) database(i int) []string {
	return []string{"database." + h.Group + "/" + h.Name(fmt.Sprint(i)), "--object-namespace", h.tenant(i)}
}

func (h *holding) approve(i int) { h.cli(append([]string{"hold", "approve"}, h.database(i)...)...) }

func (h *holding) edit(i int, spec string) {
	h.Apply(h.tenant(i), h.Database(h.tenant(i), h.Name(fmt.Sprint(i)), spec))
}

func (h *holding) await(what string, check func(*v1alpha1.CircuitBreakerStatus) bool) v1alpha1.CircuitBreakerStatus {
	var breaker v1alpha1.CircuitBreaker
	h.Await(what, func() error {
		breaker = v1alpha1.CircuitBreaker{}
		if err := h.Client.Get(h.t.Context(), client.ObjectKey{Namespace: h.Namespace, Name: "holds"}, &breaker); err != nil || check(&breaker.Status) {
			return err
		}
		return fmt.Errorf("%+v", breaker.Status)
	})
	return breaker.Status
}

// awaitStates waits for so many owners in each state, and none in any other.
func (h *holding) awaitStates(want map[v1alpha1.HoldState]int) v1alpha1.CircuitBreakerStatus {
	return h.await(fmt.Sprint(want), func(status *v1alpha1.CircuitBreakerStatus) bool {
		have := map[v1alpha1.HoldState]int{}
		for _, hold := range status.Holds {
			have[hold.State]++
		}
		return assert.ObjectsAreEqual(want, have)
	})
}

func (h *holding) awaitPods(selector string, n int) []corev1.Pod {
	return h.AwaitPods("", h.Selector()+","+selector, n)
}

// restarts returns the stored writes of one resource, from some time on, that only the present operator's pods made.
func (h *holding) restarts(resource string) []audit.Request {
	pods := h.Pods(h.Namespace, "app="+harness.QuirksName)
	return slices.DeleteFunc(h.Writes(h.Namespace, resource), func(r audit.Request) bool {
		return !r.MayStore() || r.Code >= 300 || !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Name == r.Pod })
	})
}

// mostAtOnce takes an owner to roll from its first write in the audit log until its last pod is ready.
func mostAtOnce(writes []audit.Request, pods []corev1.Pod) (most, owners int) {
	start, end := map[string]time.Time{}, map[string]time.Time{}
	for _, write := range slices.Backward(writes) {
		start[write.Namespace] = write.Start
	}
	for _, pod := range pods {
		for _, condition := range pod.Status.Conditions {
			if ready := condition.LastTransitionTime.Add(time.Second); condition.Type == corev1.PodReady && ready.After(end[pod.Namespace]) {
				end[pod.Namespace] = ready // It is stored in whole seconds.
			}
		}
	}
	for _, at := range start {
		rolling := 0
		for other := range start {
			if !start[other].After(at) && end[other].After(at) {
				rolling++
			}
		}
		most = max(most, rolling)
	}
	return most, len(start)
}

type upgradeStyle struct {
	name, resource   string
	replicas, shards int
	args             []string
}

var upgradeStyles = []upgradeStyle{
	{"template", "statefulsets", 1, 1, []string{"long-backoff"}},
	{"deletes", "pods", 2, 1, []string{"delete-pods"}},
	{"shards", "statefulsets", 1, 3, []string{"long-backoff", "json", "--write=apply"}},
}

func upgradeTwoAtATime(t *testing.T, style upgradeStyle, owners int) {
	h := newHolding(t, "two", owners, style.replicas, style.args...)
	if h.Replicas = style.shards; style.shards > 1 {
		h.Apply(h.Namespace, fmt.Sprintf(`{apiVersion: ctrlmesh.dev/v1alpha1, kind: ShardingConfig, metadata: {name: quirks}, spec: {
			selector: {matchLabels: {app: quirks}}, leaderElection: {type: Lease, name: quirks}, root: {shards: 3}, resources: [{apiGroups: [%s], resources: [databases]},
			{apiGroups: [apps], resources: [statefulsets]}, {apiGroups: [""], resources: [pods, services, configmaps]}]}}`, h.Group))
		h.Run(h.args...)
	}
	h.hold("", "concurrent: 2")
	h.upgrade()
	pods := h.awaitPods("version=2", owners*style.replicas)
	h.awaitStates(map[v1alpha1.HoldState]int{})
	most, rolled := mostAtOnce(h.restarts(style.resource), pods)
	require.Equal(t, owners, rolled)
	require.Equal(t, 2, most)
}

func TestHoldsUpgradeTwoAtATime(t *testing.T) {
	t.Parallel()
	for _, style := range upgradeStyles {
		t.Run(style.name, func(t *testing.T) {
			t.Parallel()
			upgradeTwoAtATime(t, style, 5)
		})
	}
}

func TestHoldsStopABadVersion(t *testing.T) {
	t.Parallel()
	h := newHolding(t, "bad", 5, 1)
	before := h.awaitPods("version=1", 5)
	h.hold("", "concurrent: 2, timeout: 8s")
	h.upgrade("--image=ctrlmesh.dev/missing:dev")
	status := h.awaitStates(map[v1alpha1.HoldState]int{v1alpha1.HoldStuck: 2, v1alpha1.HoldForPlace: 3})
	working := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionWorking)
	require.Equal(t, metav1.ConditionFalse, working.Status)
	hurt := map[string]bool{}
	for _, write := range h.restarts("statefulsets") {
		hurt[write.Namespace] = true
		require.Contains(t, working.Message, write.Namespace+"/"+write.Name)
	}
	require.Len(t, hurt, 2)
	for _, pod := range h.awaitPods("version=1", 3) {
		require.True(t, slices.ContainsFunc(before, func(old corev1.Pod) bool { return old.UID == pod.UID }))
	}
	require.Contains(t, h.cli("hold", "list"), "spec.template.spec.containers[name=database].image")
	text, err := cliTry("check", "--namespace", h.Namespace, harness.QuirksName)
	require.Error(t, err)
	require.Contains(t, text, v1alpha1.ReasonReleaseStuck)
	events, err := h.Kubectl("get", "events", "--namespace", h.Namespace)
	require.NoError(t, err)
	for _, reason := range []string{"Holding", "Released", v1alpha1.ReasonReleaseStuck} {
		require.Contains(t, events, reason)
	}

	t.Log("rolling the operator back mends them")
	h.Run()
	h.awaitPods("version=1", 5)
	h.await("Working", func(status *v1alpha1.CircuitBreakerStatus) bool {
		return meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionWorking) && len(status.Holds) == 0
	})
}

func TestHoldsLetOtherWorkGoOn(t *testing.T) {
	t.Parallel()
	h := newHolding(t, "goes-on", 4, 1, "long-backoff", "finalizer")
	h.hold("", "approval: Manual")

	t.Log("with no wave, an edit rolls at once")
	h.edit(0, "replicas: 1, size: large")
	h.awaitPods("size=large", 1)
	require.Zero(t, h.awaitStates(map[v1alpha1.HoldState]int{}).Rules[0].Refused)

	h.upgrade()
	h.awaitStates(map[v1alpha1.HoldState]int{v1alpha1.HoldForApproval: 4})
	t.Log("an edit does not free a held owner, a new one is built, and a held one can be deleted")
	h.edit(1, "replicas: 1, size: large")
	h.Tenants(5)
	h.edit(4, "replicas: 1")
	_, err := h.Kubectl("delete", "--namespace", h.tenant(2), h.database(2)[0], "--timeout=2m")
	require.NoError(t, err)
	require.Equal(t, h.tenant(4), h.awaitPods("version=2", 1)[0].Namespace)
	h.awaitStates(map[v1alpha1.HoldState]int{v1alpha1.HoldForApproval: 3})
	h.await("the edit to be marked", func(s *v1alpha1.CircuitBreakerStatus) bool {
		return slices.ContainsFunc(s.Holds, func(hold v1alpha1.Hold) bool { return hold.Edited && hold.Owner.Namespace == h.tenant(1) })
	})

	t.Log("an approved owner waits for its window, and then needs no retry of the operator's own")
	kathmandu, err := time.LoadLocation("Asia/Kathmandu")
	require.NoError(t, err)
	window := `approval: Manual, windows: [{schedule: "0 %d * * *", duration: 2h, timeZone: %s}]`
	hour := time.Now().In(kathmandu).Hour()
	require.ErrorContains(t, h.TryApply(h.Namespace, fmt.Sprintf(holdBreaker, "", fmt.Sprintf(window, 24, "UTC"))), "above maximum (23)")
	require.ErrorContains(t, h.TryApply(h.Namespace, fmt.Sprintf(holdBreaker, "", fmt.Sprintf(window, 2, "Asia/Katmandoo"))), "time zone database")
	h.hold("", fmt.Sprintf(window, (hour+3)%24, kathmandu))
	h.approve(3)
	status := h.awaitStates(map[v1alpha1.HoldState]int{v1alpha1.HoldForApproval: 2, v1alpha1.HoldForWindow: 1})
	require.Equal(t, (hour+3)%24, status.Rules[0].Release.NextWindow.In(kathmandu).Hour())
	require.Len(t, h.Pods("", h.Selector()+",version=2"), 1)
	opened := time.Now()
	h.hold("", fmt.Sprintf(window, hour, kathmandu))
	h.awaitPods("version=2", 2)
	for _, write := range h.restarts("statefulsets") {
		if require.Contains(t, []string{h.tenant(3), h.tenant(4)}, write.Namespace); write.Namespace == h.tenant(3) && !opened.IsZero() {
			t.Logf("from the window's opening to the write: %s", write.Start.Sub(opened))
			opened = time.Time{}
		}
	}

	t.Log("an approval is for one wave")
	h.cli("hold", "approve", "--all")
	h.awaitPods("version=2", 4)
	h.awaitStates(map[v1alpha1.HoldState]int{})
	h.upgrade("--version=3")
	h.awaitStates(map[v1alpha1.HoldState]int{v1alpha1.HoldForApproval: 4})
}

func TestHoldsStopNoOwnerHalfway(t *testing.T) {
	t.Parallel()
	h := newHolding(t, "halfway", 3, 2, "delete-pods", "no-owner", "--step=15s")
	h.hold("ownerLabel: database,", "approval: Manual")
	h.upgrade()
	h.awaitStates(map[v1alpha1.HoldState]int{v1alpha1.HoldForApproval: 3})
	h.approve(0)
	h.awaitPods("version=2", 1)
	h.hold("ownerLabel: database,", `approval: Manual, windows: [{schedule: "0 0 29 2 *", duration: 1s}]`)
	for _, pod := range h.awaitPods("version=2", 2) {
		require.Equal(t, h.tenant(0), pod.Namespace)
	}

	t.Log("a pod that is not ready is replaced")
	pod := h.Pods(h.tenant(1), h.Selector())[0]
	h.Update(&pod, func() {
		pod.Annotations, pod.Spec.Containers[0].Image = map[string]string{"broken": "yes"}, "ctrlmesh.dev/missing:dev"
	})
	h.Await("the pod to be replaced", func() error {
		if !slices.ContainsFunc(h.Pods(h.tenant(1), h.Selector()), func(now corev1.Pod) bool { return now.Name == pod.Name && now.UID != pod.UID }) {
			return errors.New("it is not")
		}
		return nil
	})
	require.False(t, slices.ContainsFunc(h.restarts("pods"), func(r audit.Request) bool { return r.Namespace == h.tenant(2) }))
}

func TestHoldsJudgeByWhatWouldBeStored(t *testing.T) {
	t.Parallel()
	h := newHolding(t, "same", 1, 1)
	h.hold("", "approval: Manual")
	for _, way := range []string{"--write=update", "--write=update json", "--write=apply", "--write=merge", "--write=strategic", "--write=json"} {
		h.args = strings.Fields(way)
		h.Run(append(h.args, "long-backoff")...)
		h.Await(way+" to send the same StatefulSet", func() error {
			if len(h.restarts("statefulsets")) == 0 {
				return errors.New("it has not")
			}
			return nil
		})
		require.NotContains(t, h.Logs(h.Namespace, h.Pods(h.Namespace, "app=quirks")[0].Name, "operator"), "holds this write")
		h.upgrade()
		h.Await(way+" to be held", func() error {
			if !strings.Contains(h.Logs(h.Namespace, h.Pods(h.Namespace, "app=quirks")[0].Name, "operator"), "To approve it: ctrlmesh hold approve") {
				return errors.New("it is not")
			}
			return nil
		})
		require.Empty(t, h.restarts("statefulsets"))
	}
	var set appsv1.StatefulSet
	require.NoError(t, h.Client.Get(t.Context(), client.ObjectKey{Namespace: h.tenant(0), Name: h.Name("0")}, &set))
	require.Equal(t, "1", set.Spec.Template.Labels["version"])

	t.Log("an audit lets it through, and lists it")
	h.hold("mode: Audit,", "approval: Manual")
	h.awaitPods("version=2", 1)
	h.awaitStates(map[v1alpha1.HoldState]int{v1alpha1.HoldWouldHold: 1})
}

// TestHoldsOutlastTheManagerAndTheOperator is not parallel, since it stops the manager.
func TestHoldsOutlastTheManagerAndTheOperator(t *testing.T) {
	h := newHolding(t, "outlast", 4, 1)
	h.hold("", "approval: Manual")
	h.upgrade()
	h.awaitStates(map[v1alpha1.HoldState]int{v1alpha1.HoldForApproval: 4})
	h.cli("hold", "approve", "--all")
	h.await("the first to roll", func(s *v1alpha1.CircuitBreakerStatus) bool { return s.Rules[0].Release.Rolling == 1 })
	start := h.StopManager()
	time.Sleep(3 * time.Second) // One that was granted its place just before may still take it.
	writes := func() []audit.Request {
		return slices.DeleteFunc(h.Writes(h.Namespace, "statefulsets"), func(r audit.Request) bool { return !r.MayStore() || r.Code >= 300 })
	}
	upgraded := h.restarts("statefulsets")[0].Start
	_, before := mostAtOnce(h.restarts("statefulsets"), nil)
	time.Sleep(12 * time.Second)
	_, after := mostAtOnce(h.restarts("statefulsets"), nil)
	require.Equal(t, before, after)
	require.Less(t, after, 4)
	start()
	h.DeletePod(h.Namespace, h.Pods(h.Namespace, "app=quirks")[0].Name)
	pods := h.awaitPods("version=2", 4)
	most, owners := mostAtOnce(slices.DeleteFunc(writes(), func(r audit.Request) bool { return r.Start.Before(upgraded) }), pods)
	require.Equal(t, []int{1, 4}, []int{most, owners})
}

func TestPause(t *testing.T) {
	t.Parallel()
	h := newHolding(t, "pause", 2, 1, "long-backoff", "delete-pods")
	arguments := append([]string{"deployment/" + harness.QuirksName}, h.database(0)...)
	_, err := cliTry("pause", "--namespace", h.Namespace, arguments[0], "sts/"+h.Name("0"), "--object-namespace", h.tenant(0))
	require.ErrorContains(t, err, "belongs to Database/")
	h.cli(append([]string{"pause"}, arguments...)...)
	paused := time.Now()
	neighbour := h.Name("neighbour")
	h.Apply(h.tenant(0), h.Database(h.tenant(0), neighbour, "replicas: 1"))
	h.edit(0, "replicas: 2")
	h.upgrade()
	h.awaitPods("version=2", 2)
	for _, r := range h.Audit(h.Namespace) {
		require.False(t, r.MayStore() && r.Start.After(paused) && strings.HasPrefix(r.Name, h.Name("0")), "%s", r)
	}
	h.Await("status to show the refusals", func() error {
		if text := h.cli("status"); !strings.Contains(text, "Refusing") || !strings.Contains(text, h.tenant(0)+"/"+h.Name("0")) {
			return errors.New(text)
		}
		return nil
	})
	events, err := h.Kubectl("get", "events", "--namespace", h.Namespace)
	require.NoError(t, err)
	require.Contains(t, events, "refused a request to update statefulsets.apps")

	h.cli(append([]string{"unpause"}, arguments...)...)
	h.awaitPods("version=2", 4)
	_, err = cliTry(append([]string{"unpause", "--namespace", h.Namespace}, arguments...)...)
	require.ErrorContains(t, err, "is not paused")
}
