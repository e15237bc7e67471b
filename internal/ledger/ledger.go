// Package ledger is the contract between the manager and the proxies: the ledger that the manager writes into a ConfigMap
// of each namespace with meshed pods, and the acknowledgements that the proxies answer with.
//
// Readers ignore fields that they do not know, so releases add fields freely. Version changes only when an older
// reader would act wrongly on the whole ledger; such a reader keeps the last one that it could read, and reports the problem.
package ledger

import (
	"encoding/json"
	"fmt"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

const (
	// Version is the format that this release reads and writes.
	Version = 1
	// MaxBytes is the largest ledger that is written; a ConfigMap holds 1 MiB.
	MaxBytes = 1000 << 10
	// MaxLayoutBytes is what one layout for each config may take, together. A handover that is edited on its way keeps
	// three; beside MaxTrafficBytes, that leaves 200 KiB for pods.
	MaxLayoutBytes = 96 << 10
)

// Ledger says what each meshed pod of one namespace may see and do.
type Ledger struct {
	Version int `json:"version"`
	// Protocol is that of the manager which wrote the ledger. A proxy takes no rules from a manager older than itself,
	// which it meets while the manager is being upgraded.
	Protocol Protocol `json:"protocol,omitempty"`
	// Pods has an entry for each meshed pod, by UID, kept until the pod can no longer write.
	Pods map[string]*Pod `json:"pods,omitempty"`
	// Layouts holds, by Layout.ID, every layout that a pod or a config refers to.
	Layouts map[string]*ownership.Layout `json:"layouts,omitempty"`
	// Configs is the manager's record of each ShardingConfig, by name.
	Configs map[string]*Config `json:"configs,omitempty"`
	// Traffic holds the circuit breakers and faults, and says which pods they apply to.
	Traffic rules.Traffic `json:"traffic,omitzero"`
}

// Pod is what one pod may see and do.
//
// A proxy applies its entry, then acknowledges it (see Ack), and only after its first acknowledgement of an entry
// without Wait is stored does it pass its startup probe or serve the operator. Its first read of the ledger, and every
// relist, is a consistent read, and it never applies an entry with a lower Epoch than the one in force. If the
// ConfigMap vanishes or cannot be decoded, the entry in force stays. If a readable ledger has no entry for a pod
// that was sharded, the proxy keeps its view and drops its grant.
type Pod struct {
	Name string `json:"name"`
	// Epoch grows whenever a field that the proxy acts on changes.
	Epoch int64 `json:"epoch"`
	// Wait keeps the operator from starting. Every sharded pod begins so, and gets its shard once its proxy has
	// acknowledged. Wait is never set again after it was cleared.
	Wait bool `json:"wait,omitempty"`
	// Config names the pod's ShardingConfig. With none, and no Wait, the proxy passes everything.
	Config string `json:"config,omitempty"`
	// Shard and View, a layout's ID, say what the pod reads: see Ledger.Access. They change under a running operator only
	// with the Live policy; the proxy then compares old and new with View.Equal, and if they differ it ends the old
	// view's responses and makes the operator list again. A changed Shard also means another lock, not yet held.
	// A Config with neither View nor Wait is a revocation after the ledger was lost: keep the view, drop the grant.
	Shard string `json:"shard,omitempty"`
	View  string `json:"view,omitempty"`
	// Grant lists layout IDs. The pod may write what Shard may write in every one of them, provided that it holds its
	// shard's lock (or the lock's type is None). With no grant it writes no sharded object, and it may not take or
	// renew the lock, only read or release it.
	Grant []string `json:"grant,omitempty"`
	// Check asks for Report.Health while the pod is on trial in a rollout. A new value starts the figures afresh. It does
	// not change Epoch.
	Check int64 `json:"check,omitempty"`
	// CheckCondition is the status condition that Health.Lag also waits for, if any.
	CheckCondition string `json:"checkCondition,omitempty"`

	// The rest is the manager's own record.

	// Held lists earlier grants under which the pod may still be writing, until it acknowledges Epoch.
	Held [][]string `json:"held,omitempty"`
	// Unknown marks a pod found running after the ledger was lost, which may hold any grant.
	Unknown bool `json:"unknown,omitempty"`
	// Since is when the manager began to wait for Held to be given up.
	Since time.Time `json:"since,omitzero"`
	// Leaving means that the pod is giving up its shard, to be moved or replaced.
	Leaving bool `json:"leaving,omitempty"`
	// Evict means that the pod is to be deleted.
	Evict bool `json:"evict,omitempty"`
	// Admitted and Displaced drive the readiness gate: it is open for a pod that is the first and not the second.
	Admitted  bool `json:"admitted,omitempty"`
	Displaced bool `json:"displaced,omitempty"`
	// QuietAt is when the last write of a pod that left without a word must have ended.
	QuietAt time.Time `json:"quietAt,omitzero"`
}

// Config is the manager's record of a ShardingConfig. It outlives the object until the last grant is gone.
type Config struct {
	// Selector picks the operator's pods.
	Selector string `json:"selector"`
	// Layout is the ID of the layout in force. Its owners are the ones that errors and commands name.
	Layout string `json:"layout"`
	// Next is the layout that pods are being readied for.
	Next string `json:"next,omitempty"`
	// NextSince is when that began.
	NextSince time.Time `json:"nextSince,omitzero"`
	// Holds are the operator's original locks that the manager holds or may hold.
	Holds []Hold `json:"claims,omitempty"`
	// UnevenSince is when the shards' numbers of pods began to differ by more than one.
	UnevenSince time.Time `json:"unevenSince,omitzero"`
	// Serving is set while the next layout, or else the one in force, has serving pods.
	Serving *Serving `json:"serving,omitempty"`
	// Redirect is set from when the spec asks for them until the config is switched off.
	Redirect Redirect `json:"redirect,omitzero"`
	// Scaling is for root.podsPerShard.
	Scaling Scaling `json:"scaling,omitzero"`
	// Rollouts is kept by workload, such as "Deployment/widget".
	Rollouts map[string]*Rollout `json:"rollouts,omitempty"`
}

// Scaling keeps the number of root shards from following every change of the replicas.
type Scaling struct {
	// Wanted is the number that the replicas have asked for since Since, if that is not the present one.
	Wanted int       `json:"wanted,omitempty"`
	Since  time.Time `json:"since,omitzero"`
	// ShrankAt is when the number last went down.
	ShrankAt time.Time `json:"shrankAt,omitzero"`
}

// Hold records a lock before the manager takes it, so that no crash can leave it held and forgotten.
type Hold struct {
	Lock election.Lock `json:"lock"`
	// Term is part of the holder's name, and 0 once the lock is to be released. A lock that is wanted again is rewritten
	// under a new term, which makes a stale manager's release of it fail.
	Term int64 `json:"term,omitempty"`
}

// Rollout is how far a workload's newest revision has come.
type Rollout struct {
	// Revision is the newest one. Stable is the last that all shards ran.
	Revision string `json:"revision"`
	Stable   string `json:"stable"`
	// Accepts lists the revisions that a shard may run, where that is not just Stable.
	Accepts map[string][]string `json:"accepts,omitempty"`
	// Shard is the one whose turn it is, since Since.
	Shard string    `json:"shard,omitempty"`
	Since time.Time `json:"since,omitzero"`
	// Once its old pods are gone, LeaderlessSince times the wait for a new one to lead, and SoakSince the soak.
	LeaderlessSince time.Time `json:"leaderlessSince,omitzero"`
	SoakSince       time.Time `json:"soakSince,omitzero"`
	// Halted says why the rollout stopped. Retry notes that it has been paused since.
	Halted string `json:"halted,omitempty"`
	Retry  bool   `json:"retry,omitempty"`
	// Failure goes with Halted. Once it is undone it stays until another revision comes, so that this one is known again.
	Failure *Failure `json:"failure,omitempty"`
	// Excused is what the old leader of the shard in turn failed at, which is no failure of the new one.
	Excused []TaskID `json:"excused,omitempty"`
	// Unproven is the last revision that was replaced before its turn had ended. What it failed at excuses nothing.
	Unproven string `json:"unproven,omitempty"`
	// Began tells this rollout from an earlier one of the same revision.
	Began time.Time `json:"began,omitzero"`
	// Pins gives, by name, the revision that a StatefulSet's pod comes back at, where that is not Stable.
	Pins map[string]string `json:"pins,omitempty"`
}

// Failure is the stored form of the API's RolloutFailure.
type Failure struct {
	Cause    string `json:"cause"`
	Revision string `json:"revision"`
	Shard    string `json:"shard"`
	Pod      string `json:"pod,omitempty"`
	Subject  string `json:"subject,omitempty"`
	Value    string `json:"value,omitempty"`
	Limit    string `json:"limit,omitempty"`
	Message  string `json:"message"`
	Undone   bool   `json:"undone,omitempty"`
}

// Excused returns Rollout.Excused for a pod that is on trial.
func (l *Ledger) Excused(pod *Pod) (excused []TaskID) {
	if config := l.Configs[pod.Config]; config != nil {
		for _, rollout := range config.Rollouts {
			if rollout.Shard == pod.Shard {
				excused = append(excused, rollout.Excused...)
			}
		}
	}
	return excused
}

// PinnedRevision returns the name of the ControllerRevision that a new pod of a StatefulSet must run, or "" if no
// rollout has a say.
func (l *Ledger) PinnedRevision(statefulSet, pod string) string {
	for _, config := range l.Configs {
		if rollout := config.Rollouts["StatefulSet/"+statefulSet]; rollout != nil {
			if pin := rollout.Pins[pod]; pin != "" {
				return pin
			}
			return rollout.Stable
		}
	}
	return ""
}

// Encode returns the JSON for the ConfigMap. Equal ledgers give equal bytes.
func (l *Ledger) Encode() (string, error) {
	l.Version, l.Protocol = Version, CurrentProtocol
	data, err := json.Marshal(l)
	if err != nil {
		return "", fmt.Errorf("encode the ledger: %w", err)
	}
	if len(data) > MaxBytes {
		return "", fmt.Errorf("the ledger takes %d bytes and a ConfigMap holds %d: spread the meshed operators over more namespaces", len(data), MaxBytes)
	}
	return string(data), nil
}

// Decode reads a ledger and checks that it is whole.
func Decode(data string) (*Ledger, error) {
	var l Ledger
	if err := json.Unmarshal([]byte(data), &l); err != nil {
		return nil, fmt.Errorf("read the ledger: %w", err)
	}
	if l.Version != Version {
		return nil, &VersionError{Found: l.Version}
	}
	if err := l.check(); err != nil {
		return nil, fmt.Errorf("read the ledger: %w", err)
	}
	return &l, nil
}

// VersionError reports a ledger in a format that this release does not know.
type VersionError struct{ Found int }

func (e *VersionError) Error() string {
	return fmt.Sprintf("the ledger has format %d and this release reads format %d: upgrade it", e.Found, Version)
}

func (l *Ledger) check() error {
	for id, layout := range l.Layouts {
		if layout == nil {
			return fmt.Errorf("layout %q is empty", id)
		}
		if len(layout.Shards) > ownership.MaxShards {
			return fmt.Errorf("layout %q has more than %d shards", id, ownership.MaxShards)
		}
	}
	for name, config := range l.Configs {
		if config == nil {
			return fmt.Errorf("config %q is empty", name)
		}
		for workload, rollout := range config.Rollouts {
			if rollout == nil {
				return fmt.Errorf("the rollout of %s is empty", workload)
			}
		}
	}
	for uid, pod := range l.Pods {
		if pod == nil {
			return fmt.Errorf("pod %q is empty", uid)
		}
	}
	for id := range l.LayoutsInUse() {
		if l.Layouts[id] == nil {
			return fmt.Errorf("layout %q is referred to but missing", id)
		}
	}
	return nil
}

// LayoutsInUse returns the IDs that pods and configs refer to.
func (l *Ledger) LayoutsInUse() map[string]bool {
	used := map[string]bool{}
	for _, config := range l.Configs {
		used[config.Layout] = true
		if config.Next != "" {
			used[config.Next] = true
		}
	}
	for _, pod := range l.Pods {
		if pod.View != "" {
			used[pod.View] = true
		}
		for _, grant := range append([][]string{pod.Grant}, pod.Held...) {
			for _, id := range grant {
				used[id] = true
			}
		}
	}
	return used
}

// MayBeWriting reports whether the pod has a grant, may still be using an earlier one, or has one that is not known.
func (p *Pod) MayBeWriting() bool { return len(p.Grant)+len(p.Held) > 0 || p.Unknown }
