package proxy_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

func TestADeleteThatIsFencedOrFindsNothingSpendsNothing(t *testing.T) {
	t.Parallel()
	for _, shared := range []bool{true, false} {
		m := newMesh(t)
		p := m.startPod(m.granted(layoutOf(2, noLock, secretsByName), "0"))
		m.guard([]rules.BreakerRule{{Name: "deletes", Action: rules.Trip, Rate: perHour(2), Shared: shared, Match: calls("secrets", "delete")}}, p)
		mine, absent, theirs := m.addSecret(nameIn(0, "mine")).Name, nameIn(0, "absent"), m.addSecret(nameIn(1, "theirs")).Name
		second := m.addSecret(nameIn(0, "second")).Name
		for _, name := range []string{theirs, theirs, theirs, absent, absent, absent, mine, second, absent, theirs} {
			code, body := p.do(http.MethodDelete, m.secretsPath()+"/"+name, "")
			require.Equal(t, name == absent, code == http.StatusNotFound, body)
			require.NotContains(t, body, "CircuitBreaker", name)
		}
		var spent []string
		p.awaitAck("what became of both", func(ack answer) bool {
			spent = nil
			for _, s := range ack.Traffic.Sources[guardUID].Spent {
				spent = append(spent, s.Name+" "+s.Result)
			}
			return len(spent) >= 2 && !strings.HasSuffix(spent[1], " ")
		})
		assert.Equal(t, []string{mine + " OK", second + " OK"}, spent)
	}
}

func TestARuleOnDeletesCoversTheNamespaceAndTheDefinition(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startPod(ledger.Pod{})
	deletes := func(action rules.Action, entry rules.ResourceMatch) rules.BreakerRule {
		entry.Verbs = []string{"delete"}
		return rules.BreakerRule{Name: entry.Resources[0], Action: action, Rate: perHour(100), Match: rules.Match{Resources: []rules.ResourceMatch{entry}}}
	}
	claims := rules.ResourceMatch{Resources: []string{"persistentvolumeclaims"}}
	custom := rules.ResourceMatch{Groups: []string{"ctrlmesh.dev"}, Resources: []string{"faultinjections"}, Names: []string{"kept"}}
	const definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	namespace, definition := "/api/v1/namespaces/"+m.ns, definitions+"/faultinjections.ctrlmesh.dev"
	for name, c := range map[string]struct {
		path    string
		rules   []rules.BreakerRule
		refused bool
	}{
		"a Deny":             {namespace, []rules.BreakerRule{deletes(rules.Deny, claims)}, true},
		"a Trip":             {namespace, []rules.BreakerRule{deletes(rules.Trip, claims)}, true},
		"a Trip on anything": {namespace, []rules.BreakerRule{deletes(rules.Trip, rules.ResourceMatch{Resources: []string{"*"}})}, true},
		"a Throttle":         {namespace, []rules.BreakerRule{deletes(rules.Throttle, claims)}, false},
		"a rule for another namespace": {namespace, []rules.BreakerRule{
			deletes(rules.Deny, rules.ResourceMatch{Resources: claims.Resources, Namespaces: []string{"other"}})}, false},
		"a rule for a cluster-scoped resource": {namespace, []rules.BreakerRule{
			deletes(rules.Deny, rules.ResourceMatch{Resources: []string{"persistentvolumes"}, ClusterScoped: true})}, false},
		"a rule that names it": {namespace, []rules.BreakerRule{
			deletes(rules.Deny, claims), deletes(rules.Trip, rules.ResourceMatch{Resources: []string{"namespaces"}})}, false},
		"a rule that names other namespaces": {namespace, []rules.BreakerRule{
			deletes(rules.Allow, rules.ResourceMatch{Resources: []string{"namespaces"}, Names: []string{"tmp-*"}}), deletes(rules.Deny, claims)}, true},
		"the definition":     {definition, []rules.BreakerRule{deletes(rules.Deny, custom)}, true},
		"all definitions":    {definitions, []rules.BreakerRule{deletes(rules.Deny, custom)}, true},
		"another definition": {definitions + "/cachefilters.ctrlmesh.dev", []rules.BreakerRule{deletes(rules.Deny, custom)}, false},
		"a rule that names the definition": {definition, []rules.BreakerRule{
			deletes(rules.Allow, rules.ResourceMatch{Resources: []string{"customresourcedefinitions"}}), deletes(rules.Deny, custom)}, false},
	} {
		m.guard(c.rules, p)
		code, body := p.do(http.MethodDelete, c.path+"?dryRun=All", "")
		assert.Equal(t, map[bool]int{true: http.StatusForbidden, false: http.StatusOK}[c.refused], code, "%s: %.300s", name, body)
	}
}
