// Package released_test reads what each release stored in a cluster. TestUpgrade in e2e saved the files, with -golden.
package released_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	widgetv1 "ctrlmesh.dev/ctrlmesh/examples/widget/api/v1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/internal/trafficspec"
)

func TestWhatEachReleaseStoredOpens(t *testing.T) {
	for _, release := range []string{"50b6d0e", "e530dd1"} {
		t.Run(release, func(t *testing.T) {
			t.Chdir(filepath.Join("testdata", release))
			t.Run("the config gives the same owners", testOwners)
			t.Run("the rules are the same and the breaker is open", testRules)
		})
	}
}

func TestKeysChecksAndFiltersOpen(t *testing.T) {
	t.Chdir(filepath.Join("testdata", "e530dd1"))
	config, stored := readWhole[v1alpha1.ShardingConfig](t, "keyed"), readLedger(t)
	require.Equal(t, v1alpha1.MissingByName, config.Spec.Resources[1].Key.Missing)
	layout := stored.Layouts[stored.Configs[config.Name].Layout]
	require.Equal(t, layout, shardspec.Layout(config, shardspec.Resolved{}, layout))
	filter := readWhole[v1alpha1.CacheFilter](t, "cachefilter")
	require.Len(t, trafficspec.FiltersFor([]v1alpha1.CacheFilter{*filter}, filter.Spec.Selector.MatchLabels)[filter.Name], 2)
}

func read[T any](t *testing.T, name string) (object *T, text []byte) {
	text, err := os.ReadFile(name + ".yaml")
	require.NoError(t, err)
	object = new(T)
	require.NoError(t, yaml.Unmarshal(text, object))
	return object, text
}

// readWhole fails if decoding loses or adds anything.
func readWhole[T any](t *testing.T, name string) *T {
	object, text := read[T](t, name)
	stored, err := yaml.YAMLToJSON(text)
	require.NoError(t, err)
	again, err := json.Marshal(object)
	require.NoError(t, err)
	require.JSONEq(t, strings.NewReplacer(`"24h"`, `"24h0m0s"`, `"1h"`, `"1h0m0s"`).Replace(string(stored)), string(again))
	return object
}

func readLedger(t *testing.T) *ledger.Ledger {
	text := readWhole[corev1.ConfigMap](t, "rules").Data[ledger.ConfigMapKey]
	stored, err := ledger.Decode(text)
	require.NoError(t, err)
	again, err := stored.Encode()
	require.NoError(t, err)
	// The protocol stands in for the features that a layout needs.
	text = strings.NewReplacer(`"needs":["keys"],`, "", `,"needs":["keys"]`, "").Replace(text)
	require.JSONEq(t, strings.Replace(text, "{", fmt.Sprintf(`{"protocol":%d,`, ledger.CurrentProtocol), 1), again)
	return stored
}

func testOwners(t *testing.T) {
	config, stored := readWhole[v1alpha1.ShardingConfig](t, "shardingconfig"), readLedger(t)
	require.Equal(t, v1alpha1.LabelsManaged, config.Spec.LabelPolicy)
	id := stored.Configs[config.Name].Layout
	layout := shardspec.Layout(config, shardspec.Resolved{}, stored.Layouts[id])
	for i := range layout.Resources {
		layout.Resources[i].Label = ownership.NamespaceSlotLabel
	}
	require.Equal(t, id, layout.ID(), "another layout would mean a handover")

	shardOf := map[string]string{}
	for _, pod := range stored.Pods {
		shardOf[pod.Name] = pod.Shard
	}
	widgets, _ := read[widgetv1.WidgetList](t, "widgets")
	require.NotEmpty(t, widgets.Items)
	for _, widget := range widgets.Items {
		require.Equal(t, widget.Labels[ownership.NamespaceSlotLabel], strconv.Itoa(ownership.Slot(widget.Namespace)))
		require.Equal(t, shardOf[widget.Status.ReconciledBy], layout.Owner(&layout.Resources[0], layout.Resources[0].ObjectOf(&widget)).Shard)
	}
}

func testRules(t *testing.T) {
	stored := readLedger(t).Traffic
	breaker, errs := trafficspec.Breaker(readWhole[v1alpha1.CircuitBreaker](t, "circuitbreaker"))
	require.Empty(t, errs)
	injection, errs := trafficspec.Injection(readWhole[v1alpha1.FaultInjection](t, "faultinjection"))
	require.Empty(t, errs)
	breaker.Pods, injection.Pods = stored.Breakers[0].Pods, stored.Injections[0].Pods
	require.Equal(t, rules.Traffic{Pods: stored.Pods, Breakers: []rules.Breaker{breaker}, Injections: []rules.Injection{injection}}, stored)

	leases, _ := read[coordinationv1.LeaseList](t, "leases")
	acks, open := 0, false
	for _, lease := range leases.Items {
		if lease.Name == rules.BudgetLeaseName(breaker.UID) {
			budgets, err := rules.DecodeBudgets(lease.Annotations)
			require.NoError(t, err)
			budget := budgets.Rules[breaker.Rules[0].Name]
			open = budget.Open(0, budget.OpenedAt.AddDate(1, 0, 0))
		}
		ack, err := ledger.DecodeAck(lease.Annotations)
		require.NoError(t, err)
		if ack != nil {
			again, err := json.Marshal(struct {
				*ledger.Ack
				ledger.Report
			}{ack, ledger.DecodeReport(lease.Annotations)})
			require.NoError(t, err)
			const features = `"features":["refusals","keys","checks","objectSelector","cacheFilters"]`
			require.JSONEq(t, strings.Replace(lease.Annotations[ledger.AckAnnotation], features, `"protocol":1`, 1), string(again))
			acks++
		}
	}
	require.True(t, open)
	require.GreaterOrEqual(t, acks, 3)
}
