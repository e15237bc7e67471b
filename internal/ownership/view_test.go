package ownership

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"
)

var sampleNamespaces = []string{"", "acme", "dev-1", "dev-eu", "prod-eu", "prod-1", "team-0", "team-1", "team-2", "staging"}

var byParent = KeySource{Label: "parent"}

func randomLayout(random *rand.Rand) *Layout {
	patterns := func() (picked []string) {
		for range random.IntN(3) {
			picked = append(picked, []string{"acme", "dev-1", "dev-*", "*-eu", "team-0", "*", "t*-1"}[random.IntN(7)])
		}
		return picked
	}
	keys := func() []string {
		return [][]string{nil, nil, nil, {"object-1"}, {"object-2", "*-3"}, {"object-*"}}[random.IntN(6)]
	}
	layout := &Layout{
		Resources: []Resource{{Resource: "widgets", Label: NamespaceSlotLabel}},
		Shards:    []Shard{{Name: "big", Namespaces: patterns(), Keys: keys()}, {Name: CanaryShard, Namespaces: patterns(), Keys: keys()}},
	}
	switch random.IntN(4) {
	case 0:
		layout.Resources[0] = Resource{Resource: "widgets", ByName: true, Label: NameSlotLabel}
	case 1:
		layout.Resources[0] = Resource{Resource: "widgets", ByName: true, Key: byParent}
	}
	roots := make([]Shard, 1+random.IntN(3))
	for slot := range SlotCount {
		i := slot * len(roots) / SlotCount
		roots[i].Name, roots[i].Slots = strconv.Itoa(i), append(roots[i].Slots, uint8(slot))
	}
	layout.Shards = append(layout.Shards, roots...)
	return layout
}

// eachObject visits cluster-scoped objects only for a resource that goes by name; no resource has both kinds.
func eachObject(r *Resource, visit func(Object)) {
	for _, namespace := range sampleNamespaces {
		for i := range 4 {
			if namespace != "" || r.ByName {
				visit(Object{Namespace: namespace, Name: fmt.Sprint("object-", i), Key: Key{From: byParent}})
				visit(Object{Namespace: namespace, Name: "child", Key: Key{byParent, fmt.Sprint("object-", i)}})
			}
		}
	}
}

func TestEachObjectHasOneOwnerWhoseSelectorLetsItThrough(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		layout := randomLayout(random)
		r := &layout.Resources[0]
		for _, shard := range layout.Shards {
			view := layout.View(shard.Name)
			selector, err := labels.Parse(view.LabelSelector(r))
			require.NoError(t, err)
			require.True(t, selector.Matches(labels.Set{}), "unlabelled objects must get through")
			eachObject(r, func(o Object) {
				owns := layout.Owner(r, o).Shard == shard.Name
				require.Equal(t, owns, view.Reads(r, o))
				require.Equal(t, owns, view.Writes(r, o))
				require.True(t, owns || !view.Writes(r, Object{Namespace: o.Namespace}))
				require.False(t, owns && o.Namespace != "" && view.ReadsNothingIn(r, o.Namespace))
				require.True(t, owns || r.ByName || view.ReadsNothingIn(r, o.Namespace))
				require.True(t, !owns || selector.Matches(labels.Set{r.Label: SlotLabelValue(r.Label, o)}))
			})
		}
	}
}

func TestEqualAndOverlapsAreSound(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	equal, apart := 0, 0
	for range 4000 {
		a, b := randomLayout(random), randomLayout(random)
		for _, x := range a.Shards {
			for _, y := range b.Shards {
				one, other := a.View(x.Name), b.View(y.Name)
				same, shared := true, false
				eachObject(&a.Resources[0], func(o Object) {
					first, second := one.Writes(&a.Resources[0], o), other.Writes(&b.Resources[0], o)
					same, shared = same && first == second, shared || first && second
				})
				if one.Equal(other) {
					equal++
					require.True(t, same, "%+v\n%+v", one, other)
				}
				if !one.Overlaps(other) {
					apart++
					require.False(t, shared, "%+v\n%+v", one, other)
				}
			}
		}
	}
	require.Greater(t, equal, 100)
	require.Greater(t, apart, 1000)
}

func TestResourceOptions(t *testing.T) {
	layout := &Layout{Shards: []Shard{
		{Name: "big", Namespaces: []string{"acme"}}, {Name: "0", Slots: []uint8{uint8(Slot("a"))}}, {Name: "1", Slots: []uint8{uint8(Slot("b"))}},
	}}
	for name, test := range map[string]struct {
		resource         Resource
		namespace, name  string
		readers, writers string
	}{
		"by namespace":          {Resource{}, "a", "b", "0", "0"},
		"by name":               {Resource{ByName: true}, "a", "b", "1", "1"},
		"dedicated, by name":    {Resource{ByName: true}, "acme", "b", "big", "big"},
		"cluster-scoped":        {Resource{}, "", "b", "1", "1"},
		"a Namespace object":    {Resource{Resource: "namespaces"}, "", "acme", "big", "big"},
		"shared":                {Resource{Shared: []string{"a*"}}, "a", "x", "big01", "big01"},
		"read all":              {Resource{ReadAll: true}, "b", "x", "big01", "1"},
		"primary":               {Resource{ReadAll: true, Write: WritePrimary}, "b", "x", "big01", "0"},
		"any":                   {Resource{Write: WriteAny}, "b", "x", "1", "big01"},
		"collection":            {Resource{}, "a", "", "0", "0"},
		"collection, by name":   {Resource{ByName: true}, "a", "", "", ""},
		"collection, dedicated": {Resource{ByName: true}, "acme", "", "big", "big"},
	} {
		layout.Resources = []Resource{test.resource}
		var readers, writers string
		for _, shard := range layout.Shards {
			view := layout.View(shard.Name)
			if view.Reads(&test.resource, Object{Namespace: test.namespace, Name: test.name}) {
				readers += shard.Name
			}
			if view.Writes(&test.resource, Object{Namespace: test.namespace, Name: test.name}) {
				writers += shard.Name
			}
		}
		require.Equal(t, [2]string{test.readers, test.writers}, [2]string{readers, writers}, name)
	}
}
