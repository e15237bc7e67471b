package holds

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// world runs the protocol with sidecars and a manager that read, think and write at different times, and that die in between.
type world struct {
	t      *testing.T
	random *rand.Rand
	now    time.Time
	policy Policy

	// The Lease.
	stored  string
	version int

	owners                        []*simOwner
	managerDown, windowShut, calm bool
	// managerWrite is what the manager has worked out, and not stored yet.
	managerWrite func()
	// grantable has the owners that the manager had every reason to grant a place, at some time.
	grantable map[Owner]bool
	approved  []string
}

type simOwner struct {
	Owner
	// steps is how many writes its restart still needs, and bad means that it never turns ready again.
	steps        int
	bad, started bool
	readyAt      time.Time
	// next is the next thing that its sidecar does, or nil between writes.
	next func()
}

const simRevision = "operator/2"

func (o *simOwner) rolling(now time.Time) bool {
	return o.started && (o.steps > 0 || o.bad || now.Before(o.readyAt))
}

// read returns the rule, and a compare-and-swap of it.
func (w *world) read() (*Rule, func() bool) {
	state, err := Decode(map[string]string{Annotation: w.stored})
	require.NoError(w.t, err)
	version := w.version
	return state["r"], func() bool {
		if text := state.Encode(); version == w.version && text != w.stored {
			w.stored, w.version = text, w.version+1
			return true
		}
		return version == w.version
	}
}

func (w *world) manager() {
	if write := w.managerWrite; write != nil {
		w.managerWrite = nil
		write()
		return
	}
	rule, store := w.read()
	facts := Facts{
		Policy: w.policy, Now: w.now, Held: map[string]int{simRevision: 0},
		Approved: func(string) ([]string, bool) { return w.approved, false },
		Unfinished: func(p *Place) string {
			for _, o := range w.owners {
				if o.Owner == p.Owner && o.rolling(w.now) {
					return "rolling"
				}
			}
			return ""
		},
	}
	if w.windowShut {
		facts.OpensAt = w.now.Add(time.Hour).Truncate(time.Hour)
	}
	for _, o := range w.owners {
		if !o.started {
			facts.Held[simRevision]++
		}
		if rule.PlaceOf(o.Owner) != nil && !w.windowShut && (!w.policy.Manual || strings.Contains(fmt.Sprint(w.approved), o.String())) {
			w.grantable[o.Owner] = true
		}
	}
	rule.Step(facts)
	w.managerWrite = func() { store() }
}

// attempt is the operator's write arriving at its sidecar.
func (w *world) attempt(o *simOwner) {
	rule, store := w.read()
	switch verdict := rule.Judge(w.policy, simRevision, o.Owner); verdict {
	case Free:
		rule.Ask(simRevision, o.Owner)
		o.next = func() { store() }
	case Go:
		rule.Begin(simRevision, o.Owner, Operands{})
		o.next = func() {
			if store() {
				w.send(o)
			}
		}
	default:
		require.False(w.t, o.started, "%s is stopped halfway, with verdict %d", o, verdict)
	}
}

// send lets the write land some time later, but within its timeout.
func (w *world) send(o *simOwner) {
	sent := w.now
	o.next = func() {
		if w.now.Sub(sent) > writeTimeout-5*time.Second {
			return
		}
		require.True(w.t, w.grantable[o.Owner], "%s rolls without the manager, a window or an approval", o)
		o.started, o.steps, o.readyAt = true, o.steps-1, w.now.Add(time.Duration(w.random.IntN(90))*time.Second)
		o.next = func() {
			rule, store := w.read()
			rule.End(o.Owner)
			store()
		}
	}
}

func (w *world) step() {
	switch o, n := w.owners[w.random.IntN(len(w.owners))], w.random.IntN(100); {
	case n < 15:
		w.now = w.now.Add(time.Duration(w.random.IntN(5000)) * time.Millisecond)
	case n < 35 && !w.managerDown:
		w.manager()
	case n == 35 && !w.calm:
		w.managerDown, w.managerWrite = !w.managerDown, nil
	case n == 36 && !w.calm:
		w.windowShut = !w.windowShut
	case n == 37 && len(w.approved) < len(w.owners):
		w.approved = append(w.approved, w.owners[len(w.approved)].String())
	case n < 41 && !w.calm && o.next != nil && w.random.IntN(2) == 0:
		o.next = nil // Its sidecar dies.
	case o.next != nil:
		next := o.next
		o.next = nil
		next()
	case o.steps > 0 && !w.now.Before(o.readyAt) && (!o.bad || !o.started):
		w.attempt(o)
	}
}

func (w *world) count(is func(*simOwner) bool) (n int) {
	for _, o := range w.owners {
		if is(o) {
			n++
		}
	}
	return n
}

func TestSimulation(t *testing.T) {
	for seed := range uint64(150) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			w := &world{
				t: t, random: random, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), stored: `{"r":{}}`, grantable: map[Owner]bool{},
				policy: Policy{Concurrent: 1 + random.IntN(3), Manual: random.IntN(2) == 0, Settle: time.Second, Timeout: 10 * time.Minute},
			}
			bad := seed%4 == 0
			for i := range 6 {
				w.owners = append(w.owners, &simOwner{Owner: Owner{"Database", "team", fmt.Sprint("db-", i)}, steps: 1 + random.IntN(3), bad: bad})
			}
			rolling := func(o *simOwner) bool { return o.rolling(w.now) }
			done := func(o *simOwner) bool { return o.started && !o.rolling(w.now) }
			for i := 0; i < 30_000 && w.count(done) < len(w.owners) && (!bad || i < 5000); i++ {
				if i == 1500 {
					w.calm, w.managerDown, w.windowShut = true, false, false
				}
				w.step()
				require.LessOrEqual(t, w.count(rolling), w.policy.Concurrent)
			}
			if !bad {
				require.Equal(t, len(w.owners), w.count(done), "%s", w.stored)
				return
			}
			require.Equal(t, w.policy.Concurrent, w.count(rolling))
			require.Contains(t, w.stored, `"stuck":true`)
		})
	}
}
