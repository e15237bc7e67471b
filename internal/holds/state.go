// Package holds decides which owners a Hold rule lets through. Its state is one annotation of the breaker's Lease, which
// sidecars and the manager change only by compare-and-swap:
//
//  1. A write arrives while a place is free. The sidecar asks for the place, and waits a few seconds.
//  2. The manager grants it, if a window is open and the owner is approved. So while it is down, nobody is released.
//  3. The sidecar notes the beginning and the end of each matching write on the place.
//  4. The manager frees the place once the owner has been ready, with no such write, for long enough.
//
// Only the manager reads a clock.
package holds

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Annotation holds a State, as JSON, on a breaker's Lease.
const Annotation = "ctrlmesh.dev/holds"

// These limits keep a breaker's State within the 256 KiB that annotations may take.
const (
	// MaxConcurrent is for all of a breaker's rules together.
	MaxConcurrent = 100
	// MaxPlaces includes those that released owners have taken again.
	MaxPlaces = 2 * MaxConcurrent
	// MaxApproved is how many owners can be approved one by one.
	MaxApproved = 1000
	// maxReleased is how many released owners are remembered. The earliest are forgotten first.
	maxReleased = 8000
	maxParents  = 8
)

// Owner names one. It has the fields of the API's.
type Owner struct {
	// Kind is written as Cluster.postgresql.cnpg.io. It is "" for the objects that a label groups.
	Kind      string `json:"kind,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func (o Owner) String() string {
	return strings.TrimSpace(o.Kind + " " + strings.TrimPrefix(o.Namespace+"/"+o.Name, "/"))
}

// Digest stands for an owner in long lists.
type Digest string

// DigestOf takes an owner's String.
func DigestOf(owner string) Digest {
	sum := sha256.Sum256([]byte(owner))
	return Digest(base64.RawURLEncoding.EncodeToString(sum[:6]))
}

// Policy is the API's Release with its defaults filled in, and without its windows, which only the manager reads.
type Policy struct {
	Concurrent int           `json:"concurrent"`
	Manual     bool          `json:"manual,omitempty"`
	Settle     time.Duration `json:"settle"`
	Timeout    time.Duration `json:"timeout"`
}

// State has a breaker's Hold rules, by name.
type State map[string]*Rule

// Rule is the state of one.
type Rule struct {
	// OpensAt is set while no window is open.
	OpensAt time.Time `json:"opensAt,omitzero"`
	Places  []*Place  `json:"places,omitempty"`
	// Waves are by the operator's revision.
	Waves map[string]*Wave `json:"waves,omitempty"`
	// Round is that of the breaker's last reset that the manager has applied.
	Round string `json:"round,omitempty"`
}

// Wave is what one revision of the operator has been let do.
type Wave struct {
	ID string `json:"id"`
	// Released are never held again in this wave.
	Released    []Digest `json:"released,omitempty"`
	Approved    []Digest `json:"approved,omitempty"`
	AllApproved bool     `json:"allApproved,omitempty"`
	// IdleSince is when the manager first found nothing held and nothing rolling.
	IdleSince time.Time `json:"idleSince,omitzero"`
}

// Place is one owner's turn to roll.
type Place struct {
	Owner    Owner  `json:"owner"`
	Revision string `json:"revision"`
	// Granted is false while the sidecar has only asked for it. Since is when the manager first saw it granted.
	Granted bool      `json:"granted,omitempty"`
	Since   time.Time `json:"since,omitzero"`
	// Begun and Ended count the matching writes.
	Begun int `json:"begun,omitempty"`
	Ended int `json:"ended,omitempty"`
	Operands

	// ReadySince is when the manager first found the owner finished, after the last write. WaitingFor is why it has not.
	ReadySince time.Time `json:"readySince,omitzero"`
	WaitingFor string    `json:"waitingFor,omitempty"`
	Stuck      bool      `json:"stuck,omitempty"`
}

// Operands say how the manager, which may not read the owner, finds its workloads and pods.
type Operands struct {
	// In is their namespace.
	In string `json:"in,omitempty"`
	// Parents are the UIDs in the written objects' chains of owners. What has such a UID, or names one as its owner, is the owner's.
	Parents []string `json:"parents,omitempty"`
	// Pods is how many pods the owner had that belong to no workload.
	Pods int `json:"pods,omitempty"`
	// Lost means that these were lost with the Lease, so that only a reset of the breaker frees the place.
	Lost bool `json:"lost,omitempty"`
}

// Decode reads a Lease's annotations.
func Decode(annotations map[string]string) (State, error) {
	var state State
	if text := annotations[Annotation]; text != "" {
		if err := json.Unmarshal([]byte(text), &state); err != nil {
			return nil, fmt.Errorf("read the annotation %s: %w", Annotation, err)
		}
	}
	if state == nil {
		state = State{}
	}
	return state, nil
}

// Encode returns the value of Annotation.
func (s State) Encode() string {
	excess := -maxReleased
	var longest *Wave
	for _, rule := range s {
		for _, wave := range rule.Waves {
			if excess += len(wave.Released); longest == nil || len(wave.Released) > len(longest.Released) {
				longest = wave
			}
		}
	}
	if excess > 0 {
		longest.Released = longest.Released[min(excess, len(longest.Released)):]
	}
	text, _ := json.Marshal(s) // Strings, integers and times of this era always encode.
	return string(text)
}

// PlaceOf returns an owner's place, or nil.
func (r *Rule) PlaceOf(owner Owner) *Place {
	if i := slices.IndexFunc(r.Places, func(p *Place) bool { return p.Owner == owner }); i >= 0 {
		return r.Places[i]
	}
	return nil
}

// wave returns a revision's, which begins if need be.
func (r *Rule) wave(revision string) *Wave {
	if r.Waves == nil {
		r.Waves = map[string]*Wave{}
	}
	if r.Waves[revision] == nil {
		r.Waves[revision] = &Wave{ID: strings.ToLower(rand.Text()[:10])}
	}
	return r.Waves[revision]
}
