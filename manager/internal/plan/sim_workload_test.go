package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// simWorkload behaves as Kubernetes' controllers do: a StatefulSet with OnDelete, or a Deployment with a surge of 25%
// and no unavailable pods. The revision "plain" is not meshed.
type simWorkload struct {
	name     string
	labels   labels.Set
	stateful bool
	lockless bool
	// everLive is set once the Live policy has been in force, which lets views change.
	everLive bool
	replicas int
	// sets are a Deployment's ReplicaSets, oldest first.
	sets     []*simSet
	revision string
}

type simSet struct {
	revision            string
	replicas, available int
	// desired and most are the Deployment's replicas, without and with its surge, when the set was last resized.
	desired, most int
}

func (w *world) deploy(name, revision string, replicas int) *simWorkload {
	d := &simWorkload{name: name, labels: labels.Set{"app": "op", "track": name}, replicas: replicas}
	d.push(w, revision)
	w.workloads = append(w.workloads, d)
	return d
}

func (d *simWorkload) key() string {
	if d.stateful {
		return "StatefulSet/" + d.name
	}
	return "Deployment/" + d.name
}

func (d *simWorkload) push(w *world, revision string) {
	w.note("push %s to %s", revision, d.name)
	d.revision = revision
	if !slices.ContainsFunc(d.sets, func(s *simSet) bool { return s.revision == revision }) {
		d.sets = append(d.sets, &simSet{revision: revision})
	}
}

func (d *simWorkload) surge() int { return (d.replicas + 3) / 4 }

func (d *simWorkload) scale(w *world, replicas int) {
	w.note("scale %s to %d", d.name, replicas)
	d.replicas = replicas
}

func (d *simWorkload) set(revision string) *simSet {
	return d.sets[slices.IndexFunc(d.sets, func(s *simSet) bool { return s.revision == revision })]
}

func (d *simWorkload) resize(w *world, set *simSet, replicas int) {
	set.replicas, set.desired, set.most, w.dirty = replicas, d.replicas, d.replicas+d.surge(), true
}

// spread shares a change of replicas among the active ReplicaSets, in proportion.
func (d *simWorkload) spread(w *world, active []*simSet) {
	newest := d.set(d.revision)
	switch {
	case len(active) == 1:
		d.resize(w, active[0], d.replicas)
		return
	case newest.replicas == d.replicas && newest.desired == d.replicas && newest.available == d.replicas:
		for _, set := range model.Filter(active, func(s *simSet) bool { return s != newest }) {
			d.resize(w, set, 0)
		}
		return
	}
	left := d.replicas + d.surge()
	for _, set := range active {
		left -= set.replicas
	}
	if left > 0 {
		slices.Reverse(active) // of two as large, the newer grows first and the older shrinks first
	}
	slices.SortStableFunc(active, func(a, b *simSet) int { return b.replicas - a.replicas })
	growing := left > 0
	for _, set := range active {
		change := (2*set.replicas*(d.replicas+d.surge())+set.most)/(2*set.most) - set.replicas
		if growing {
			change = min(change, left)
		} else {
			change = max(change, left)
		}
		left -= change
		d.resize(w, set, set.replicas+change)
	}
	active[0].replicas = max(0, active[0].replicas+left)
}

func (d *simWorkload) describe() *model.Workload {
	described := &model.Workload{
		Stateful: d.stateful, Replicas: d.replicas, Revision: d.revision, Labels: d.labels, Meshed: d.revision != "plain", OldSets: map[string]model.ReplicaSet{},
	}
	for _, set := range d.sets {
		if counts := (model.ReplicaSet{Replicas: set.replicas, Available: set.available}); set.revision == d.revision {
			described.NewSet = counts
		} else if !d.stateful {
			described.OldSets[set.revision] = counts
		}
	}
	return described
}

func (d *simWorkload) create(w *world, name, revision string) {
	w.serial++
	uid := fmt.Sprintf("%s-%03d", d.name, w.serial)
	w.pods = append(w.pods, &simPod{workload: d, proxy: state.New(func() time.Time { return w.now }), PodInfo: model.PodInfo{
		UID: uid, Name: cmp.Or(name, uid), Labels: d.labels, Created: w.now, Meshed: revision != "plain",
		Workload: d.key(), Revision: revision, Replaceable: true,
	}})
	if p := w.pods[len(w.pods)-1]; p.Meshed && w.parsed != nil && len(w.parsed.ServingPorts(d.labels)) > 0 { // as the webhook does
		p.ServingPorts, p.RelayAddress = w.parsed.ServingPorts(d.labels), uid
	}
	w.dirty = true
}

func (d *simWorkload) step(w *world) {
	if d.stateful {
		d.stepStateful(w)
		return
	}
	for _, set := range d.sets {
		if w.acts() {
			d.stepSet(w, set)
		}
	}
	if w.acts() {
		d.stepDeployment(w)
	}
}

func (d *simWorkload) stepStateful(w *world) {
	for ordinal := range 32 {
		name := fmt.Sprint(d.name, "-", ordinal)
		i := slices.IndexFunc(w.pods, func(p *simPod) bool { return !p.gone && p.Name == name })
		if i >= 0 && ordinal >= d.replicas {
			w.pods[i].terminate(w, "scaled down")
		} else if i < 0 && ordinal < d.replicas && w.acts() {
			pinned := ""
			if w.parsed != nil {
				pinned = w.parsed.PinnedRevision(d.name, name) // as the webhook does
			}
			d.create(w, name, cmp.Or(pinned, d.revision))
		}
	}
}

func (d *simWorkload) stepSet(w *world, set *simSet) {
	pods := model.Filter(w.pods, func(p *simPod) bool { return p.workload == d && p.Revision == set.revision && p.alive() })
	slices.SortStableFunc(pods, func(a, b *simPod) int {
		return cmp.Or(model.TrueFirst(!a.Started, !b.Started), model.TrueFirst(!a.Ready, !b.Ready), a.DeletionCost-b.DeletionCost, b.Created.Compare(a.Created))
	})
	for range set.replicas - len(pods) {
		d.create(w, "", set.revision)
	}
	for _, p := range pods[:max(0, len(pods)-set.replicas)] {
		p.terminate(w, "by its ReplicaSet")
	}
	if available := len(model.Filter(pods, func(p *simPod) bool { return p.Ready && p.alive() })); available != set.available {
		set.available, w.dirty = available, true
	}
}

func (d *simWorkload) stepDeployment(w *world) {
	active := model.Filter(d.sets, func(s *simSet) bool { return s.replicas > 0 })
	if slices.ContainsFunc(active, func(s *simSet) bool { return s.desired != d.replicas }) {
		d.spread(w, active)
		return
	}
	var newest *simSet
	total, available := 0, 0
	for _, set := range d.sets {
		total, available = total+set.replicas, available+min(set.available, set.replicas)
		if set.revision == d.revision {
			newest = set
		}
	}
	if wanted := min(d.replicas, newest.replicas+max(0, d.replicas+d.surge()-total)); wanted != newest.replicas {
		d.resize(w, newest, wanted)
		return
	}
	shrink := func(budget int, most func(*simSet) int) {
		for _, set := range d.sets {
			if by := min(budget, most(set)); set != newest && by > 0 {
				d.resize(w, set, set.replicas-by)
				budget -= by
			}
		}
	}
	if budget := total - d.replicas - (newest.replicas - newest.available); budget > 0 {
		shrink(budget, func(set *simSet) int { return set.replicas - set.available })
		shrink(available-d.replicas, func(set *simSet) int { return set.replicas })
	}
}
