package proxy_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

const guardUID = "guard-uid"

// everyPod selects the pods that a test has started or will.
var (
	everyPodUID = []string{"uid-0", "uid-1", "uid-2", "uid-3"}
	everyPod    = []int{0, 1, 2, 3}
)

func calls(resource string, verbs ...string) rules.Match {
	return rules.Match{Resources: []rules.ResourceMatch{{Resources: []string{resource}, Verbs: verbs}}}
}

func perHour(n int) rules.Rate { return rules.Rate{Requests: 1, Interval: time.Hour, Burst: n} }

// editGuard stores the next generation of the breaker "guard", and waits until the given pods have it.
func (m *mesh) editGuard(change func(*rules.Breaker), pods ...*pod) {
	if len(m.doc.Traffic.Breakers) == 0 {
		m.doc.Traffic.Breakers = []rules.Breaker{{Source: rules.Source{Name: "guard", UID: guardUID, Pods: everyPod}}}
		lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: rules.BudgetLeaseName(guardUID)}}
		_, err := m.admin.CoordinationV1().Leases(m.ns).Create(m.t.Context(), lease, metav1.CreateOptions{})
		require.NoError(m.t, err)
	}
	guard := &m.doc.Traffic.Breakers[0]
	change(guard)
	m.publish(&guard.Source, pods)
}

func (m *mesh) publish(source *rules.Source, pods []*pod) {
	m.edit(func(doc *ledger.Ledger) { doc.Traffic.Pods, source.Generation = everyPodUID, source.Generation+1 })
	for _, p := range pods {
		p.awaitAck("the new rules", func(ack answer) bool { return ack.Traffic.Sources[source.UID].Version == source.Version() })
	}
}

func (m *mesh) guard(list []rules.BreakerRule, pods ...*pod) {
	m.editGuard(func(b *rules.Breaker) { b.Rules = list }, pods...)
}

func (m *mesh) resetGuard(round string, pods ...*pod) {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, rules.RoundsAnnotation, round)
	_, err := m.admin.CoordinationV1().Leases(m.ns).Patch(m.t.Context(), rules.BudgetLeaseName(guardUID), types.MergePatchType, patch, metav1.PatchOptions{})
	require.NoError(m.t, err)
	m.editGuard(func(b *rules.Breaker) { b.Round = round }, pods...)
}

func (p *pod) generateSecret() (int, string) {
	return p.do(http.MethodPost, p.secretsPath(), `{"metadata":{"generateName":"s-"}}`)
}

// creates returns how many of n creates succeed.
func (p *pod) creates(n int) (created int) {
	for range n {
		if code, _ := p.generateSecret(); code == http.StatusCreated {
			created++
		}
	}
	return created
}

func (m *mesh) countSecrets() int {
	list, err := m.admin.CoreV1().Secrets(m.ns).List(m.t.Context(), metav1.ListOptions{})
	require.NoError(m.t, err)
	return len(list.Items)
}

func TestSharedBudgetIsExact(t *testing.T) {
	t.Parallel()
	m, ctx := newMesh(t), t.Context()
	const victims = 60
	for i := range victims {
		_, err := m.admin.CoreV1().Pods(m.ns).Create(ctx, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("v", i)}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "c"}}},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	// sweep goes for every pod that is left at once, and returns how many have gone in all.
	sweep := func(pods ...*pod) int {
		left, err := m.admin.CoreV1().Pods(m.ns).List(ctx, metav1.ListOptions{})
		require.NoError(t, err)
		var running sync.WaitGroup
		for i, victim := range left.Items {
			running.Go(func() {
				var err error
				switch client := pods[i%len(pods)].client.CoreV1().Pods(m.ns); i % 5 {
				case 0, 1:
					err = client.Delete(ctx, victim.Name, metav1.DeleteOptions{})
				case 2, 3:
					err = client.EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: victim.Name}})
				default:
					err = client.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{})
				}
				assert.True(t, err == nil || apierrors.IsForbidden(err), "%v", err)
			})
		}
		running.Wait()
		left, err = m.admin.CoreV1().Pods(m.ns).List(ctx, metav1.ListOptions{})
		require.NoError(t, err)
		return victims - len(left.Items)
	}
	deletes := rules.BreakerRule{Name: "deletes", Match: calls("pods", "delete"), Action: rules.Trip, Rate: perHour(10), Shared: true}
	m.guard([]rules.BreakerRule{deletes})
	pods := []*pod{m.startPod(ledger.Pod{}), m.startPod(ledger.Pod{}), m.startPod(ledger.Pod{})}

	for range 11 {
		require.NoError(t, pods[0].client.CoreV1().Pods(m.ns).Delete(ctx, "v0", metav1.DeleteOptions{DryRun: []string{"All"}}), "dry runs are free")
	}
	require.Equal(t, 10, sweep(pods...))
	kept, err := m.admin.CoreV1().Pods(m.ns).List(ctx, metav1.ListOptions{})
	require.NoError(t, err)
	code, body := pods[0].do(http.MethodDelete, "/api/v1/namespaces/"+m.ns+"/pods/"+kept.Items[0].Name, "")
	assert.Equal(t, http.StatusForbidden, code)
	assert.Contains(t, body, "ctrlmesh breaker reset -n "+m.ns+" guard")
	assert.Contains(t, pods[0].metrics(), `ctrlmesh_proxy_breaker_open{breaker="guard",mode="Enforce",rule="deletes"} 1`)
	tripped := func() (n int) {
		for _, p := range pods {
			n += len(p.ack().Traffic.Tripped)
		}
		return n
	}
	await(t, "one pod to own up", func() bool { return tripped() == 1 })

	pods[0].stop()
	pods[0].start()
	pods[0].awaitReady()
	pods = append(pods, m.startPod(ledger.Pod{}))
	m.guard([]rules.BreakerRule{{Name: "unrelated", Match: calls("nodes"), Action: rules.Deny}, deletes}, pods...)
	m.editGuard(func(b *rules.Breaker) { b.Audit = true }, pods...)
	m.editGuard(func(b *rules.Breaker) { b.Audit = false }, pods...)
	require.Equal(t, 10, sweep(pods...), "no restart, new pod or edit gives the budget back")

	m.resetGuard("second", pods...)
	await(t, "the reset to clear Tripped", func() bool { return tripped() == 0 })
	require.Equal(t, 20, sweep(pods...))
}

func TestSharedBudgetFailsClosed(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	m.guard([]rules.BreakerRule{{Name: "creates", Match: calls("secrets", "create"), Action: rules.Trip, Rate: perHour(10), Shared: true}})
	p := m.startPod(ledger.Pod{})
	require.Equal(t, 1, p.creates(1))
	require.NoError(t, m.admin.CoordinationV1().Leases(m.ns).Delete(t.Context(), rules.BudgetLeaseName(guardUID), metav1.DeleteOptions{}))
	code, body := p.generateSecret()
	assert.Equal(t, http.StatusServiceUnavailable, code)
	assert.Contains(t, body, "the request was not sent")
	assert.Equal(t, 1, m.countSecrets())
}

func TestTripRecoversAndResets(t *testing.T) {
	t.Parallel()
	for _, shared := range []bool{false, true} {
		m := newMesh(t)
		rule := rules.BreakerRule{Name: "creates", Match: calls("secrets", "create"), Action: rules.Trip, Rate: perHour(2), Shared: shared}
		m.guard([]rules.BreakerRule{rule})
		p, other := m.startPod(ledger.Pod{}), m.startPod(ledger.Pod{})
		require.Equal(t, 2, p.creates(4))
		require.Equal(t, shared, other.creates(1) == 0)
		ack := p.awaitAck("the trip", func(ack answer) bool { return slices.Contains(ack.Traffic.Tripped, "guard/creates") })
		assert.Equal(t, shared, ack.Traffic.Sources[guardUID].Rules["creates"].OpenedAt.IsZero())
		m.resetGuard("second", p)
		require.Equal(t, 2, p.creates(4))
		rule.RecoverAfter = 500 * time.Millisecond
		m.guard([]rules.BreakerRule{rule}, p)
		await(t, "the rule to recover", func() bool { return p.creates(1) == 1 })
	}
}

func TestAuditRefusesNothing(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	m.editGuard(func(b *rules.Breaker) {
		b.Audit, b.Rules = true, []rules.BreakerRule{
			{Name: "slow", Match: calls("secrets", "list"), Action: rules.Throttle, Rate: perHour(1)},
			{Name: "creates", Match: calls("secrets", "create"), Action: rules.Trip, Rate: perHour(2), Shared: true},
			{Name: "gets", Match: calls("secrets", "get"), Action: rules.Deny},
		}
	})
	p := m.startPod(ledger.Pod{})
	require.Equal(t, 5, p.creates(5))
	for _, path := range []string{"", "", "/" + m.addSecret("one").Name} {
		code, _ := p.do(http.MethodGet, m.secretsPath()+path, "")
		require.Equal(t, http.StatusOK, code)
	}
	await(t, "the audit's count", func() bool {
		return strings.Contains(p.metrics(), `ctrlmesh_proxy_refused_requests_total{breaker="guard",mode="Audit",rule="creates"} 3`)
	})
	m.editGuard(func(*rules.Breaker) {}, p)
	counts := p.ack().Traffic.Sources[guardUID].Rules
	for name, verb := range map[string]string{"slow": "list", "creates": "create", "gets": "get"} {
		count := counts[name]
		require.Len(t, count.LastRefused, 1, name)
		assert.Equal(t, verb, count.LastRefused[0].Verb)
		count.LastRefused = nil
		counts[name] = count
	}
	assert.Equal(t, map[string]rules.RuleAck{
		"slow": {Matched: 2, Refused: 1}, "creates": {Matched: 5, Refused: 3}, "gets": {Matched: 1, Refused: 1},
	}, counts)

	m.editGuard(func(b *rules.Breaker) { b.Audit = false }, p)
	require.Equal(t, 2, p.creates(5), "an audit spends nothing of the real budget")
}

func TestReadOnlyOperatorKeepsItsLeaseAndWatch(t *testing.T) {
	t.Parallel()
	m, ctx := newMesh(t), t.Context()
	p := m.startPod(ledger.Pod{})
	watch, err := p.client.CoreV1().Secrets(m.ns).Watch(ctx, metav1.ListOptions{})
	require.NoError(t, err)
	defer watch.Stop()
	m.guard([]rules.BreakerRule{
		{Name: "reads", Match: calls("*", "get", "list", "watch"), Action: rules.Allow},
		{Name: "rest", Match: calls("*"), Action: rules.Deny},
	}, p)
	code, body := p.generateSecret()
	assert.Equal(t, http.StatusForbidden, code)
	assert.Contains(t, body, "rule rest of CircuitBreaker "+m.ns+"/guard")
	code, _ = p.do(http.MethodGet, m.secretsPath(), "")
	assert.Equal(t, http.StatusOK, code)
	_, err = p.client.CoordinationV1().Leases(m.ns).Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "leader"}}, metav1.CreateOptions{})
	require.NoError(t, err)

	m.edit(func(doc *ledger.Ledger) {
		guard := &doc.Traffic.Breakers[0]
		guard.Generation, guard.Rules = 2, []rules.BreakerRule{{Name: "new", Match: calls("nodes"), Action: "Quarantine"}}
	})
	ack := p.awaitAck("the unreadable rules", func(ack answer) bool { return ack.Traffic.Sources[guardUID].Unreadable != "" })
	assert.Contains(t, ack.Traffic.Sources[guardUID].Unreadable, "Quarantine")
	assert.Equal(t, "1/", ack.Traffic.Sources[guardUID].Version)
	assert.Zero(t, p.creates(1), "the last good rules stay in force")

	m.edit(func(doc *ledger.Ledger) { doc.Traffic = rules.Traffic{} })
	await(t, "the deleted rule to lose its effect", func() bool { return p.creates(1) == 1 })
	assert.NotContains(t, p.metrics(), `breaker="guard"`)
	assert.IsType(t, &corev1.Secret{}, (<-watch.ResultChan()).Object, "the watch must have lasted")
}

func TestClientGoFinishesUnderThrottle(t *testing.T) {
	t.Parallel()
	m, ctx := newMesh(t), t.Context()
	const writes, perSecond = 300, 10
	pace := rules.BreakerRule{Name: "pace", Match: calls("secrets"), Action: rules.Throttle, Rate: rules.Rate{Requests: perSecond, Interval: time.Second, Burst: 1}, Shared: true}
	m.guard([]rules.BreakerRule{pace})
	p := m.startPod(ledger.Pod{})
	factory := informers.NewSharedInformerFactoryWithOptions(p.client, 0, informers.WithNamespace(m.ns))
	informer := factory.Core().V1().Secrets().Informer()
	var failures atomic.Int32
	require.NoError(t, informer.SetWatchErrorHandler(func(*cache.Reflector, error) { failures.Add(1) }))
	start := time.Now()
	var running sync.WaitGroup
	for i := range writes {
		running.Go(func() {
			_, err := p.client.CoreV1().Secrets(m.ns).Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("s", i)}}, metav1.CreateOptions{})
			assert.NoError(t, err)
		})
	}
	factory.Start(ctx.Done())
	await(t, "some 429s", func() bool { return strings.Contains(p.metrics(), `code="429"`) && m.countSecrets() > perSecond })
	assert.LessOrEqual(t, float64(m.countSecrets()), 1+time.Since(start).Seconds()*perSecond)
	pace.Rate.Requests = 1000 // The clients that were refused still have to come back by themselves.
	m.guard([]rules.BreakerRule{pace}, p)
	running.Wait()
	await(t, "the informer to see every write", func() bool { return len(informer.GetStore().List()) == writes })
	assert.Zero(t, failures.Load())
}

func TestThrottleRefusesAListAndHoldsAWatch(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	m.guard([]rules.BreakerRule{{Name: "pace", Match: calls("secrets"), Action: rules.Throttle, Rate: perHour(1)}})
	p := m.startPod(ledger.Pod{})
	require.Equal(t, 1, p.creates(1))
	resp := p.open(http.MethodGet, m.secretsPath(), "")
	require.Equal(t, http.StatusTooManyRequests, resp.StatusCode)
	assert.Equal(t, "60", resp.Header.Get("Retry-After"), "the longest that a client is told to wait")

	// A Throttle holds a watch for a limited time, so one follows another until the test has seen one held.
	var seen atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for !seen.Load() {
			watch, err := p.client.CoreV1().Secrets(m.ns).Watch(t.Context(), metav1.ListOptions{})
			if !assert.NoError(t, err) {
				return
			}
			watch.Stop()
		}
	})
	t.Cleanup(running.Wait)
	await(t, "a held watch", func() bool { return strings.Contains(p.metrics(), "ctrlmesh_proxy_waiting_requests 1\n") })
	seen.Store(true)
	m.guard(nil, p)
	running.Wait()
	assert.Contains(t, p.metrics(), "ctrlmesh_proxy_waiting_requests 0\n")
}

func TestManyRulesFitTheAcknowledgement(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	list := make([]rules.BreakerRule, 4000)
	for i := range list {
		list[i] = rules.BreakerRule{Name: fmt.Sprintf("%063d", i), Match: calls("secrets"), Action: rules.Trip, Rate: perHour(10)}
	}
	m.guard(list)
	p := m.startPod(ledger.Pod{})
	require.Equal(t, 1, p.creates(1))
	m.guard(list, p)
	assert.Len(t, p.ack().Traffic.Sources[guardUID].Rules, 1000)
}
