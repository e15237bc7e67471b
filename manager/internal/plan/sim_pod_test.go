package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// The judge watches 64 objects, one bit each. It asks only what the proxy would: may this pod write this object?
const allObjects = ^uint64(0)

var simObjects = func() (objects [64][2]string) {
	for i := range objects {
		objects[i] = [2]string{fmt.Sprintf("%s-%d", []string{"team", "dev", "team", "prod"}[i%4], i/2), fmt.Sprint("widget-", i)}
	}
	return objects
}()

// simPod is a pod with its proxy and its operator. The revisions "crash", "mute" and "trip" misbehave.
type simPod struct {
	Pod
	workload *simWorkload
	gone     bool
	gate     bool
	cost     int

	pausedUntil time.Time
	// tokenDies is zero while the pod is alive. Dead means that its processes are.
	tokenDies time.Time
	dead      bool

	entry         ledger.Pod
	reads, writes uint64
	ack           *ledger.Ack
	leadingSince  time.Time
	// landing are writes that were sent under earlier grants, or by a process that has died.
	landing []landing
	// checked is cleared whenever the pod may have come to write more.
	checked bool
}

type landing struct {
	objects uint64
	shard   string
	until   time.Time
}

func (p *simPod) alive() bool { return !p.gone && p.DeletionTime.IsZero() }

func (p *simPod) sharded() bool { return p.entry.Config != "" }

func (p *simPod) working(w *world) bool {
	return p.Running && !p.dead && (!p.leadingSince.IsZero() || w.lockless() && (!p.sharded() || len(p.entry.Grant) > 0))
}

func (w *world) lockless() bool { return w.workloads[0].lockless }

func (p *simPod) forgotten(w *world) bool {
	return p.gone && w.now.After(p.tokenDies.Add(ledger.WriteTimeout)) && (w.parsed == nil || w.parsed.Pods[p.UID] == nil)
}

// reach is what a pod could be writing now. It ignores whether a sharded pod leads, which makes the judge stricter.
func (p *simPod) reach(w *world) []landing {
	reach := slices.DeleteFunc(p.landing, func(l landing) bool { return !w.now.Before(l.until) })
	p.landing = reach
	switch {
	case p.dead:
	case p.sharded() && (p.tokenDies.IsZero() || w.now.Before(p.tokenDies.Add(ledger.WriteTimeout))):
		return append(reach, landing{objects: p.writes, shard: p.entry.Shard})
	case !p.sharded() && !p.gone && p.working(w):
		return append(reach, landing{objects: allObjects, shard: "unsharded"})
	}
	return reach
}

// clash looks for another writer of something that p has just come to write.
func (w *world) clash(p *simPod) string {
	if p.checked {
		return ""
	}
	p.checked = true
	for _, mine := range p.reach(w) {
		for _, other := range w.pods {
			for _, theirs := range other.reach(w) {
				elected := mine.shard == theirs.shard && (!w.lockless() || mine.shard == "unsharded")
				if other != p && !elected && mine.objects&theirs.objects != 0 {
					return fmt.Sprintf("%s (shard %s) and %s (shard %s) may both write %064b", p.Name, mine.shard, other.Name, theirs.shard, mine.objects&theirs.objects)
				}
			}
		}
	}
	return ""
}

func (p *simPod) terminate(w *world, why string) {
	if p.alive() {
		p.DeletionTime = w.now.Add(30 * time.Second)
		p.tokenDies = p.DeletionTime.Add(70 * time.Second)
		w.note("%s (%s, shard %q) is deleted: %s", p.Name, p.Revision, p.entry.Shard, why)
	}
}

// vanish removes the pod from the API. Its processes may live on.
func (p *simPod) vanish(w *world) {
	if dies := w.now.Add(10 * time.Second); p.tokenDies.IsZero() || dies.Before(p.tokenDies) {
		p.tokenDies = dies
	}
	p.gone, w.dirty = true, true
}

func (p *simPod) kill(w *world) {
	if p.sharded() && !p.dead {
		p.landing = append(p.landing, landing{p.writes, p.entry.Shard, w.now.Add(ledger.WriteTimeout)})
	}
	p.dead = true
	p.vanish(w)
}

func (p *simPod) obey(w *world, state PodState) {
	p.gate = state.GateOpen
	if state.DeletionCost != nil {
		p.cost = *state.DeletionCost
	}
	if state.Evict {
		p.terminate(w, "by the manager")
	}
}

func (p *simPod) step(w *world) {
	frozen := w.now.Before(p.pausedUntil)
	if p.dead || frozen || p.gone {
		p.lapse(w)
	}
	switch {
	case p.dead:
	case frozen || !w.acts():
	case !p.alive():
		p.shutDown(w)
	default:
		if p.Meshed {
			p.sync(w)
		}
		p.operate(w)
	}
}

// lapse lets the lock of a pod that is not renewing it expire, sooner or later.
func (p *simPod) lapse(w *world) {
	if w.rand.IntN(10) == 0 {
		if w.leaders[p.entry.Shard] == p {
			w.leaders[p.entry.Shard] = nil
		}
		if w.holder == p.UID {
			w.setHolder("")
		}
	}
}

func (p *simPod) shutDown(w *world) {
	if len(p.reach(w)) > 1 {
		return // draining
	}
	if p.ack != nil && !p.gone {
		p.ack.Stopped, p.ack.LeadingSince = true, time.Time{}
	}
	if w.leaders[p.entry.Shard] == p {
		w.leaders[p.entry.Shard] = nil
	}
	p.dead = true
	p.vanish(w)
}

// sync is the proxy: it applies its entry, drains, and acknowledges.
func (p *simPod) sync(w *world) {
	if w.parsed != nil {
		if entry := w.parsed.Pods[p.UID]; entry != nil && entry.Epoch > p.entry.Epoch {
			p.apply(w, entry)
		}
	}
	if p.entry.Epoch == 0 {
		return
	}
	p.reach(w)
	ack := ledger.Ack{Epoch: p.entry.Epoch, Draining: len(p.landing) > 0, LeadingSince: p.leadingSince}
	if !p.entry.Wait {
		ack.Config, ack.Unsharded = p.entry.Config, !p.sharded()
	}
	if p.Revision == "trip" && p.working(w) {
		ack.Traffic.Tripped = []string{"guard/deletes"}
	}
	if p.ack == nil || p.ack.Epoch != ack.Epoch || p.ack.Draining != ack.Draining || p.ack.LeadingSince != ack.LeadingSince || len(p.ack.Traffic.Tripped) != len(ack.Traffic.Tripped) {
		p.ack, w.dirty = &ack, true
	}
}

func (p *simPod) apply(w *world, entry *ledger.Pod) {
	reads, writes := p.reads, uint64(0)
	if access := w.parsed.Access(entry); access != nil {
		reads = 0
		for i, object := range simObjects {
			if access.View.Reads(&access.View.Layout.Resources[0], ownership.Object{Namespace: object[0], Name: object[1]}) {
				reads |= 1 << i
			}
			if access.MayWrite(access.View.Layout.Resources[0].GroupResource(), ownership.Object{Namespace: object[0], Name: object[1]}) {
				writes |= 1 << i
			}
		}
	}
	if started := p.entry.Epoch != 0 && !p.entry.Wait; started {
		w.check(!entry.Wait && p.sharded() == (entry.Config != ""), "%s changed between waiting, sharded and unsharded", p.Name)
		w.check(reads == p.reads || p.workload.everLive, "the view of %s changed under the Restart policy", p.Name)
	}
	if lost := p.writes &^ writes; lost != 0 && !w.acts() {
		p.landing = append(p.landing, landing{lost, p.entry.Shard, w.now.Add(time.Duration(w.rand.IntN(35)) * time.Second)})
	}
	if entry.Shard != p.entry.Shard && w.leaders[p.entry.Shard] == p {
		w.leaders[p.entry.Shard] = nil
	}
	if entry.Shard != p.entry.Shard || !slices.Equal(entry.Grant, p.entry.Grant) {
		w.note("%s (%s): shard %q, grant %v", p.Name, p.Revision, entry.Shard, entry.Grant)
	}
	p.entry, p.reads, p.writes, p.checked = *entry, reads, writes, false
}

// operate is the kubelet and the operator.
func (p *simPod) operate(w *world) {
	before := [3]bool{p.Running, p.ContainersReady, p.Ready}
	started := !p.Meshed || p.ack != nil && !p.entry.Wait
	p.ContainersReady, p.Running = p.Running, started && p.Revision != "crash"
	p.Ready = p.ContainersReady && (p.gate || !p.Meshed)
	if started && p.Revision == "crash" && w.now.Sub(p.RestartedAt) > 10*time.Second {
		p.RestartedAt, w.dirty = w.now, true
	}
	if before != [3]bool{p.Running, p.ContainersReady, p.Ready} {
		w.dirty, p.checked = true, false
	}
	if !p.Running || w.lockless() || p.Revision == "mute" {
		return
	}
	var leads bool
	if p.sharded() {
		if w.leaders[p.entry.Shard] == nil && len(p.entry.Grant) > 0 {
			w.leaders[p.entry.Shard] = p
			w.changes[p.entry.Shard]++
			w.note("%s leads shard %q", p.Name, p.entry.Shard)
		}
		if len(p.entry.Grant) == 0 {
			p.lapse(w)
		}
		leads = w.leaders[p.entry.Shard] == p
	} else {
		if w.holder == "" {
			w.setHolder(p.UID)
		}
		leads = w.holder == p.UID
	}
	if !leads {
		p.leadingSince = time.Time{}
	} else if p.leadingSince.IsZero() {
		p.leadingSince, p.checked = w.now, false
	}
}

func names(pods []*simPod) string {
	var all []string
	for _, p := range pods {
		all = append(all, p.UID)
	}
	return strings.Join(all, " ")
}
