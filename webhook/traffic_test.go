package webhook_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func breaker(rules string) string {
	return `{apiVersion: ctrlmesh.dev/v1alpha1, kind: CircuitBreaker, spec: {selector: {}, rules: [` + rules + `]}}`
}

func testValidatesTraffic(t *testing.T) {
	u := newUser(t)
	deny := func(match string) string { return breaker(`{name: a, action: Deny, match: ` + match + `}`) }
	trip := func(fields string) string { return breaker(`{name: a, action: Trip, ` + fields + `}`) }
	faults := func(duration, list string) string {
		return `{apiVersion: ctrlmesh.dev/v1alpha1, kind: FaultInjection, spec: {selector: {}, duration: ` + duration + `, faults: [` + list + `]}}`
	}
	for _, tt := range []struct{ manifest, wantErr, wantWarning string }{
		{manifest: trip(`rate: {requests: 10, interval: 1m, burst: 10}, scope: Operator, recoverAfter: 5m, match: {
			resources: [{apiGroups: [""], resources: [pods, pods/eviction, "*/scale"], verbs: [delete, "*"], namespaces: ["prod-*"], names: []}],
			http: [{url: "https://cloud.example.com/v1/disks/*", methods: [delete]}]}`)},
		{manifest: deny(`{resources: [{resources: [deployments]}]}`)},
		{manifest: faults("1h30m", `{name: a, percent: 0, abort: {httpStatus: 409}}, {name: b, percent: 100, watch: {lag: 1.5s}}`)},

		{manifest: trip(`rate: {requests: 1, interval: 1d}`), wantErr: "spec.rules[0].rate.interval"},
		{manifest: trip(`rate: {requests: 1, interval: 0s}`), wantErr: "above zero"},
		{manifest: trip(`rate: {requests: 0, interval: 1s}`), wantErr: "spec.rules[0].rate.requests"},
		{manifest: trip(`rate: {requests: 1, interval: 1s}, recoverAfter: -5m`), wantErr: "spec.rules[0].recoverAfter"},
		{manifest: trip(`scope: Pod`), wantErr: "is required for Trip and Throttle"},
		{manifest: breaker(`{name: a, action: Deny, rate: {requests: 1, interval: 1s}}`), wantErr: "take no rate"},
		{manifest: breaker(`{name: a, action: Deny, recoverAfter: 1m}`), wantErr: "only for Trip"},
		{manifest: breaker(`{name: a, action: Deny}, {name: a, action: Allow}`), wantErr: "Duplicate value"},
		{manifest: strings.Replace(deny(`{}`), `selector: {}`, `selector: {matchLabels: {"a b": c}}`, 1), wantErr: "spec.selector.matchLabels"},
		{manifest: deny(`{resources: [{resources: [Pods]}]}`), wantErr: "lower case"},
		{manifest: deny(`{resources: [{resources: [pod]}]}`), wantErr: `write its plural name, "pods"`},
		{manifest: deny(`{resources: [{apiGroups: [""], resources: [deployments]}]}`), wantErr: `{apiGroups: ["apps"]`},
		{manifest: deny(`{resources: [{apiGroups: [apps/v1]}]}`), wantErr: "no version"},
		{manifest: deny(`{resources: [{verbs: [DELETE]}]}`), wantErr: `"delete"`},
		{manifest: deny(`{resources: [{resources: [widgets]}]}`), wantWarning: "matches nothing until it exists"},
		{manifest: deny(`{http: [{url: cloud.example.com}]}`), wantErr: "spec.rules[0].match.http[0].url"},
		{manifest: deny(`{http: [{url: "https://example.com", methods: [DELET]}]}`), wantErr: "http[0].methods[0]"},

		{manifest: faults("soon", `{name: a, percent: 1, delay: 1s}`), wantErr: "spec.duration"},
		{manifest: faults("1m", `{name: a, percent: 101, delay: 1s}`), wantErr: "spec.faults[0].percent"},
		{manifest: faults("1m", `{name: a, delay: 1s}`), wantErr: "spec.faults[0].percent: Required"},
		{manifest: faults("1m", `{name: a, percent: 1}`), wantErr: "exactly one effect"},
		{manifest: faults("1m", `{name: a, percent: 1, delay: 1s, dropResponse: true}`), wantErr: "exactly one effect"},
		{manifest: faults("1m", `{name: a, percent: 1, abort: {httpStatus: 200}}`), wantErr: "httpStatus"},
		{manifest: faults("1m", `{name: a, percent: 1, watch: {}}`), wantErr: "exactly one of lag and expireAfter"},
		{manifest: faults("1m", `{name: a, percent: 1, watch: {lag: 1s}, match: {resources: [{verbs: [get]}]}}`), wantErr: "must include watch"},
		{manifest: faults("1m", `{name: a, percent: 1, delay: 1s}, {name: a, percent: 1, delay: 1s}`), wantErr: "Duplicate value"},
	} {
		_, err := u.create(tt.manifest, client.DryRunAll)
		if tt.wantErr != "" {
			assert.ErrorContains(t, err, tt.wantErr, tt.manifest)
			continue
		}
		require.NoError(t, err, tt.manifest)
		assert.Equal(t, tt.wantWarning == "", len(u.warnings) == 0, u.warnings)
		assert.Contains(t, strings.Join(u.warnings, "\n"), tt.wantWarning)
	}
}

func testRefusesLargeRules(t *testing.T) {
	u := newUser(t)
	names := strings.Repeat(strings.Repeat("n", 250)+",", 200)
	var rules []string
	for i := range 5 {
		rules = append(rules, fmt.Sprintf(`{name: r%d, action: Deny, match: {resources: [{names: [%s]}]}}`, i, names))
	}
	large := breaker(strings.Join(rules, ","))
	first := u.mustCreate(large)
	_, err := u.create(large)
	require.ErrorContains(t, err, "may take 384 KiB")

	require.NoError(t, unstructured.SetNestedField(first.Object, "Audit", "spec", "mode"))
	require.NoError(t, u.Update(t.Context(), first), "an edit must not count the object twice")
}
