package keys

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

var secrets = &ownership.Resource{Resource: "secrets", ByName: true, Key: ownership.KeySource{Label: "parent"}}

func open(t *testing.T, store *Store, query string) (*Table, func()) {
	info, err := request.Parse(httptest.NewRequest(http.MethodGet, "/api/v1/secrets?"+query, nil))
	require.NoError(t, err)
	return store.Open(secrets, info)
}

// change is one event of an object, whose key is in the view if it is "mine".
type change struct {
	event   watch.EventType
	version int
	key     string
}

func (c change) judgedBy(table *Table) wire.Verdict {
	item := wire.Peek("", fmt.Appendf(nil, `{"metadata":{"name":"a","namespace":"n","resourceVersion":"%d"}}`, c.version))
	item.Event = c.event
	return table.Judge(item, c.key, c.key == "mine")
}

// Two watches of one scope get the same changes, each at its own pace, and both must end up holding what is in the view.
func TestEveryWatchEndsUpWithWhatIsInTheView(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		var changes []change
		for exists, key := false, ""; len(changes) < 8; {
			event := watch.Modified
			if !exists {
				event = watch.Added
			} else if random.IntN(4) == 0 {
				event = watch.Deleted
			}
			if exists = event != watch.Deleted; exists {
				key = []string{"mine", "theirs"}[random.IntN(2)]
			}
			changes = append(changes, change{event, len(changes) + 1, key})
		}
		var store Store
		var tables [2]*Table
		var given [2]int
		var holds [2]bool
		for i := range tables {
			tables[i], _ = open(t, &store, "watch=1")
		}
		for given[0]+given[1] < 2*len(changes) {
			i := random.IntN(2)
			if given[i] == len(changes) {
				continue
			}
			c := changes[given[i]]
			if verdict := c.judgedBy(tables[i]); verdict != wire.Drop {
				holds[i] = verdict != wire.PassAsDeleted && c.event != watch.Deleted
			}
			given[i]++
			require.Equal(t, c.key == "mine" && c.event != watch.Deleted, holds[i], "seed %d, watch %d, after %d of %v", seed, i, given[i], changes)
		}
	}
}

func TestAnObjectThatLeavesOneSelectorIsStillKnownToAnother(t *testing.T) {
	var store Store
	all, _ := open(t, &store, "watch=1")
	selecting, _ := open(t, &store, "watch=1&labelSelector=a")
	change{watch.Added, 1, "mine"}.judgedBy(all)
	change{watch.Added, 1, "mine"}.judgedBy(selecting)
	change{watch.Modified, 2, "mine"}.judgedBy(all)
	change{watch.Deleted, 2, "mine"}.judgedBy(selecting)
	assert.Equal(t, wire.PassAsDeleted, change{watch.Modified, 3, "theirs"}.judgedBy(all))
}

func TestOnlyAnOpenWatchVouchesForAKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var store Store
		known := func() bool { _, found := store.Key(secrets, "n", "a"); return found }
		listed, _ := open(t, &store, "")
		change{"", 1, "mine"}.judgedBy(listed)
		assert.False(t, known(), "nothing would tell of a change")
		_, closed := open(t, &store, "watch=1&resourceVersion=1")
		assert.True(t, known())
		_, otherSource := store.Key(&ownership.Resource{Resource: "secrets", Key: ownership.KeySource{Owner: "Parent"}}, "n", "a")
		assert.False(t, otherSource)

		time.Sleep(2 * departureMemory)
		open(t, &store, "labelSelector=once")
		assert.True(t, known())
		closed()
		assert.False(t, known())
		time.Sleep(2 * departureMemory)
		open(t, &store, "labelSelector=last")
		assert.Len(t, store.tables, 1, "scopes that nothing watches are dropped")
	})
}
