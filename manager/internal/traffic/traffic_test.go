package traffic_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/yaml"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/internal/testenv"
	"ctrlmesh.dev/ctrlmesh/manager/internal/traffic"
)

// These tests play the ledger's writer and the proxies. No webhook runs, so invalid objects get in.

var env = testenv.New(testenv.WithCRDs())

func TestMain(m *testing.M) { os.Exit(env.Run(m)) }

func TestManagerSide(t *testing.T) {
	require.NoError(t, v1alpha1.AddToScheme(scheme.Scheme))
	mgr, err := ctrl.NewManager(env.Config(t), ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
	require.NoError(t, err)
	require.NoError(t, traffic.Setup(mgr))
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, mgr.Start(ctx)) })
	defer running.Wait()
	defer cancel()

	t.Run("a breaker opens and is reset", testBreakerLife)
	t.Run("bad objects keep their last version", testBadObjects)
	t.Run("faults expire", testFaultsExpire)
}

type fixture struct {
	client.Client
	t   *testing.T
	ns  string
	pod corev1.Pod
}

func newFixture(t *testing.T) *fixture {
	c, err := client.New(env.Config(t), client.Options{})
	require.NoError(t, err)
	f := &fixture{t: t, ns: env.Namespace(t)}
	f.Client = client.NewNamespacedClient(c, f.ns)
	f.create(&f.pod, `{metadata: {name: op, labels: {app: op, `+podspec.MeshedLabel+`: "true"}}, spec: {containers: [{name: c, image: c}]}}`)
	f.create(&coordinationv1.Lease{}, `{metadata: {name: `+ledger.AckLeaseName(string(f.pod.UID))+`}}`)
	f.create(&corev1.ConfigMap{}, `{metadata: {name: `+ledger.ConfigMapName+`}}`)
	return f
}

func (f *fixture) create(object client.Object, manifest string) {
	require.NoError(f.t, yaml.Unmarshal([]byte(manifest), object))
	require.NoError(f.t, f.Create(f.t.Context(), object))
}

func (f *fixture) patch(object client.Object, patch string) {
	data, err := yaml.YAMLToJSON([]byte(patch))
	require.NoError(f.t, err)
	require.NoError(f.t, f.Patch(f.t.Context(), object, client.RawPatch(types.MergePatchType, data)))
}

func (f *fixture) annotateLease(name, key, value string) {
	f.patch(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}, fmt.Sprintf(`{metadata: {annotations: {%q: %q}}}`, key, value))
}

// compile stores the ledger, and returns its section.
func (f *fixture) compile() rules.Traffic {
	section, err := traffic.Compile(f.t.Context(), f, f.ns, []corev1.Pod{f.pod}, nil)
	require.NoError(f.t, err)
	text, err := (&ledger.Ledger{Traffic: section}).Encode()
	require.NoError(f.t, err)
	stored := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: ledger.ConfigMapName}, Data: map[string]string{ledger.ConfigMapKey: text}}
	require.NoError(f.t, f.Update(f.t.Context(), stored))
	return section
}

func (f *fixture) acknowledge(uid string, source rules.SourceAck) {
	text := (&ledger.Report{Traffic: rules.TrafficAck{Sources: map[string]rules.SourceAck{uid: source}}}).Encode()
	f.annotateLease(ledger.AckLeaseName(string(f.pod.UID)), ledger.ReportAnnotation, text)
}

// await reads the object until describe contains the wanted text.
func (f *fixture) await(object client.Object, want string, describe func() string) {
	f.t.Helper()
	require.EventuallyWithT(f.t, func(t *assert.CollectT) {
		require.NoError(t, f.Get(f.t.Context(), client.ObjectKeyFromObject(object), object))
		require.Contains(t, describe(), want)
	}, time.Minute, 20*time.Millisecond)
}

func ready(status *v1alpha1.Enforcement) string {
	if c := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady); c != nil {
		return fmt.Sprintf("%s %s %s: %s", status.Enforcing, c.Status, c.Reason, c.Message)
	}
	return ""
}

func (f *fixture) awaitBreaker(b *v1alpha1.CircuitBreaker, want string) {
	f.t.Helper()
	f.await(b, want, func() string { return string(b.Status.State) + " " + ready(&b.Status.Enforcement) })
}

func (f *fixture) awaitEvent(text string) {
	f.t.Helper()
	require.EventuallyWithT(f.t, func(t *assert.CollectT) {
		var events corev1.EventList
		require.NoError(t, f.List(f.t.Context(), &events))
		require.Contains(t, fmt.Sprint(events.Items), text)
	}, time.Minute, 20*time.Millisecond)
}

func testBreakerLife(t *testing.T) {
	f, breaker := newFixture(t), &v1alpha1.CircuitBreaker{}
	f.create(breaker, `{metadata: {name: guard}, spec: {selector: {matchLabels: {app: typo}}, rules: [
		{name: deletes, action: Trip, rate: {requests: 10, interval: 1h}}, {name: pace, action: Throttle, rate: {requests: 5, interval: 1s}}]}}`)
	f.awaitBreaker(breaker, "0/0 False NoPods")
	assert.Empty(t, f.compile().Breakers[0].Pods)
	f.patch(breaker, `{spec: {selector: {matchLabels: {app: op}}}}`)
	f.awaitBreaker(breaker, "0/1 False Pending")

	entry, lease := f.compile().Breakers[0], rules.BudgetLeaseName(string(breaker.UID))
	assert.Equal(t, []int{0}, entry.Pods)
	assert.Equal(t, rules.Rate{Requests: 10, Interval: time.Hour, Burst: 10}, entry.Rules[0].Rate)
	assert.Equal(t, []bool{true, false}, []bool{entry.Rules[0].Shared, entry.Rules[1].Shared})

	f.acknowledge(entry.UID, rules.SourceAck{Unreadable: "too new"})
	f.awaitBreaker(breaker, "Unreadable: Pod op keeps its last good rules: too new")
	f.acknowledge(entry.UID, rules.SourceAck{Version: entry.Version(), Uncovered: "no egress"})
	f.awaitBreaker(breaker, "False EgressNotCovered")
	f.acknowledge(entry.UID, rules.SourceAck{Version: entry.Version(), Rules: map[string]rules.RuleAck{"pace": {Matched: 7, Delayed: 2}}})
	f.awaitBreaker(breaker, "Closed 1/1 True Enforced")
	assert.Equal(t, v1alpha1.BreakerRuleStatus{Name: "pace", State: v1alpha1.StateActive, Matched: 7, Delayed: 2}, breaker.Status.Rules[1])

	open := func() {
		text, err := (&rules.Budgets{Round: f.compile().Breakers[0].Round, Rules: map[string]rules.Budget{"deletes": {OpenedAt: time.Now(), OpenedBy: "op"}}}).Encode()
		require.NoError(t, err)
		f.annotateLease(lease, rules.BudgetsAnnotation, text)
		f.awaitBreaker(breaker, "Open ")
	}
	annotate := func(value string, want v1alpha1.RuleState) {
		f.patch(breaker, `{metadata: {annotations: {`+v1alpha1.ResetAnnotation+`: `+value+`}}}`)
		f.await(breaker, "<"+strings.TrimSuffix(value, "null")+"> "+string(want), func() string {
			return "<" + breaker.Status.ObservedReset + "> " + string(breaker.Status.State)
		})
	}
	open()
	f.awaitEvent("Rule deletes opened at a request from pod op")
	budgets := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: lease}}
	require.NoError(t, f.Delete(t.Context(), budgets))
	f.await(budgets, "openedAt", func() string { return budgets.Annotations[rules.BudgetsAnnotation] })

	annotate("first", v1alpha1.StateClosed)
	f.awaitEvent("Rule deletes has closed")
	assert.NotEqual(t, entry.Version(), f.compile().Breakers[0].Version())
	annotate("second", v1alpha1.StateClosed)
	open()
	annotate("first", v1alpha1.StateOpen)
	annotate("null", v1alpha1.StateOpen)

	f.patch(breaker, `{spec: {rules: [{name: deletes, action: Trip, rate: {requests: 10, interval: 1h}, recoverAfter: 2s}]}}`)
	f.awaitBreaker(breaker, "Closed ")
}

func testBadObjects(t *testing.T) {
	f, good, large := newFixture(t), &v1alpha1.CircuitBreaker{}, &v1alpha1.CircuitBreaker{}
	withNames := func(name string, entries int) string {
		entry := `{names: [` + strings.Repeat(strings.Repeat("n", 250)+",", 200) + `]},`
		return `{metadata: {name: ` + name + `}, spec: {selector: {}, rules: [{name: a, action: Deny, match: {resources: [` + strings.Repeat(entry, entries) + `]}}]}}`
	}
	f.create(good, withNames("z-in-force", 6))
	before := f.compile()
	f.create(large, withNames("a-newcomer", 6))
	assert.Equal(t, before, f.compile(), "a newcomer must not push a breaker out")
	f.awaitBreaker(large, "False TooLarge")

	f.patch(good, `{spec: {rules: [{name: a, action: Deny, match: {http: [{url: nonsense}]}}]}}`)
	assert.Equal(t, before, f.compile())
	f.awaitBreaker(good, "False Invalid: spec.rules[0].match.http[0].url")

	require.NoError(t, f.Delete(t.Context(), good))
	assert.Equal(t, "a-newcomer", f.compile().Breakers[0].Name)
}

func testFaultsExpire(t *testing.T) {
	f, injection := newFixture(t), &v1alpha1.FaultInjection{}
	f.create(injection, `{metadata: {name: chaos}, spec: {selector: {}, duration: 1h, faults: [{name: stale, percent: 5, watch: {lag: 5s}}]}}`)
	entry := f.compile().Injections[0]
	assert.True(t, entry.Until.Equal(injection.CreationTimestamp.Add(time.Hour)))
	assert.Equal(t, rules.Fault{
		Name: "stale", Match: rules.Match{Resources: []rules.ResourceMatch{{}}}, Percent: 5, Effect: rules.WatchLag, Duration: 5 * time.Second,
	}, entry.Faults[0])
	describe := func() string { return fmt.Sprint(injection.Status.Faults, " ", ready(&injection.Status.Enforcement)) }
	f.acknowledge(entry.UID, rules.SourceAck{Version: entry.Version(), Rules: map[string]rules.RuleAck{"stale": {Matched: 9, Injected: 1}}})
	f.await(injection, "[{stale Active 9 1}] 1/1 True", describe)
	f.patch(injection, `{spec: {duration: 2s}}`)
	f.await(injection, "[{stale Expired 9 1}] 0/1 False Expired", describe)
	f.awaitEvent("The faults have ended")
}
