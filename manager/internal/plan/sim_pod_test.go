package plan

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// The judge watches 64 objects, one bit each. It asks only what the proxy would: may this pod write this object?
const allObjects = ^uint64(0)

// leaseDuration is that of the operator's election.
const leaseDuration = 15 * time.Second

var widgets = schema.GroupResource{Group: "example.com", Resource: "widgets"}

var simObjects = func() (objects [64]ownership.Object) {
	for i := range objects {
		objects[i] = ownership.Object{Namespace: fmt.Sprintf("%s-%d", []string{"team", "dev", "team", "prod"}[i%4], i/2), Name: fmt.Sprint("widget-", i)}
		// Most are children of an earlier one.
		if objects[i].Key.From.Label = "parent"; i%5 > 0 {
			objects[i].Key.Value = fmt.Sprint("widget-", i/3)
		}
	}
	return objects
}()

// simPod is a pod with its operator and its proxy, of which it runs the real state. The revisions "crash", "mute",
// "trip" and "blind" misbehave, and "idle" gets no work.
type simPod struct {
	model.PodInfo
	workload *simWorkload
	gone     bool
	// crashing makes the operator exit whenever it starts.
	crashing bool

	pausedUntil time.Time
	// tokenDies is zero while the pod is alive. Dead means that its processes are.
	tokenDies time.Time
	dead      bool

	proxy *state.State
	// applied is the ledger that the proxy has seen last, and epoch that of the entry in force.
	applied *ledger.Ledger
	epoch   int64
	// started means that the proxy has let the operator start.
	started bool
	// shard, granted, reads and writes are what the proxy's state allows.
	shard         string
	granted       bool
	serving       bool
	reads, writes uint64
	// ack and report are what the pod's Lease holds.
	ack    *ledger.Ack
	report ledger.Report
	// pending are writes that were sent and may still land.
	pending []pendingWrite
	// lockSeen is the renewal of its shard's lock that the operator saw last, at lockSeenAt.
	lockSeen, lockSeenAt time.Time
	// checked is cleared whenever the pod may have come to write more.
	checked bool
}

type pendingWrite struct {
	objects uint64
	shard   string
	until   time.Time
	// answer tells the proxy that the write has ended. It is nil if the proxy will never know.
	answer *state.Write
}

// simLease is a shard's lock.
type simLease struct {
	holder  *simPod
	renewed time.Time
}

func (p *simPod) alive() bool { return !p.gone && p.DeletionTime.IsZero() }

func (p *simPod) sharded() bool { return p.shard != "" }

func (p *simPod) working(w *world) bool {
	switch {
	case !p.Running || p.dead:
		return false
	case p.sharded():
		return p.proxy.Leading()
	}
	return w.lockless() || w.holder == p.UID
}

func (w *world) lockless() bool { return w.workloads[0].lockless }

func (p *simPod) forgotten(w *world) bool {
	return p.gone && w.now.After(p.tokenDies.Add(ledger.WriteTimeout)) && (w.parsed == nil || w.parsed.Pods[p.UID] == nil)
}

// reach is what a pod could be writing now. It ignores whether a sharded pod leads, which makes the judge stricter.
func (p *simPod) reach(w *world) []pendingWrite {
	reach := model.Filter(p.pending, func(write pendingWrite) bool { return w.now.Before(write.until) })
	switch {
	case p.dead:
	case p.sharded() && (p.tokenDies.IsZero() || w.now.Before(p.tokenDies.Add(ledger.WriteTimeout))):
		return append(reach, pendingWrite{objects: p.writes, shard: p.shard})
	case !p.sharded() && !p.gone && p.working(w):
		return append(reach, pendingWrite{objects: allObjects, shard: "unsharded"})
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
		w.note("%s (%s, shard %q) is deleted: %s", p.Name, p.Revision, p.shard, why)
	}
}

// vanish removes the pod from the API. Its processes may live on.
func (p *simPod) vanish(w *world) {
	if dies := w.now.Add(10 * time.Second); p.tokenDies.IsZero() || dies.Before(p.tokenDies) {
		p.tokenDies = dies
	}
	p.gone, w.dirty = true, true
}

// killProxy leaves all that the pod could write in doubt.
func (p *simPod) killProxy(w *world) {
	for i := range p.pending {
		p.pending[i].answer = nil
	}
	if p.sharded() && !p.dead {
		p.pending = append(p.pending, pendingWrite{objects: p.writes, shard: p.shard, until: w.now.Add(ledger.WriteTimeout)})
	}
	p.proxy, p.applied, p.epoch, p.writes, p.granted = state.New(func() time.Time { return w.now }), nil, 0, 0, false
	if p.ack != nil {
		p.proxy.Resume(*p.ack)
	}
}

func (p *simPod) kill(w *world) {
	p.killProxy(w)
	p.dead = true
	p.vanish(w)
}

func (p *simPod) obey(w *world, wanted model.PodState) {
	if wanted.DeletionCost != nil && p.DeletionCost != *wanted.DeletionCost {
		p.DeletionCost, w.dirty = *wanted.DeletionCost, true
	}
	if p.GateOpen != wanted.GateOpen {
		p.GateOpen, p.Ready, w.dirty = wanted.GateOpen, wanted.GateOpen && p.ContainersReady, true
	}
	if wanted.Removal == model.Keep || !p.alive() || wanted.Removal == model.Evict && w.ready() <= w.minReady && p.Ready {
		return
	}
	w.removed++
	p.terminate(w, "by the manager")
}

func (p *simPod) step(w *world) {
	frozen := w.now.Before(p.pausedUntil)
	if (p.dead || frozen || p.gone) && w.holder == p.UID && w.rand.IntN(10) == 0 {
		w.setHolder("") // it expires, sooner or later
	}
	if p.dead || frozen || !w.acts() {
		return
	}
	p.pending = slices.DeleteFunc(p.pending, func(write pendingWrite) bool {
		ended := !w.now.Before(write.until)
		if ended && write.answer != nil {
			write.answer.End(false)
		}
		return ended
	})
	if !p.alive() {
		p.shutDown(w)
		return
	}
	if p.Meshed {
		p.followLedger(w)
	}
	p.operate(w)
}

func (p *simPod) shutDown(w *world) {
	p.proxy.Close()
	if slices.ContainsFunc(p.pending, func(write pendingWrite) bool { return write.answer != nil }) {
		return
	}
	if w.leases[p.shard].holder == p {
		p.proxy.Election(p.proxy.Snapshot()).Resigns()
		delete(w.leases, p.shard)
	}
	if ack := p.proxy.Standing().Ack; p.ack != nil && !p.gone {
		ack.Stopped = !ack.Draining
		p.ack = &ack
	}
	p.dead = true
	p.vanish(w)
}

// followLedger is the proxy's control loop.
func (p *simPod) followLedger(w *world) {
	if w.parsed != nil && w.parsed != p.applied {
		if entry := w.parsed.Pods[p.UID]; entry == nil || entry.Epoch != p.epoch {
			p.apply(w)
		}
		p.applied = w.parsed
	}
	if p.epoch == 0 {
		return
	}
	standing, report := p.proxy.Standing(), p.observe(w)
	if p.Revision == "released" {
		standing.Ack.Protocol = 0
	}
	if p.ack == nil || !reflect.DeepEqual(p.ack, &standing.Ack) || !reflect.DeepEqual(p.report, report) {
		p.ack, p.report, w.dirty = &standing.Ack, report, true
	}
	p.started = p.started || standing.Servable
}

// observe is what the proxy reports of its operator.
func (p *simPod) observe(w *world) (report ledger.Report) {
	works := p.working(w)
	if pod := p.passesOnTo(w); pod != nil && w.blocked {
		report.Relay.Failure = pod.RelayAddress
	} else {
		report.Relay.Reached = pod != nil
	}
	if p.Revision == "trip" && works {
		report.Traffic.Tripped = []string{"guard/deletes"}
	}
	if entry := p.applied.Pods[p.UID]; entry != nil && entry.Check != 0 {
		report.Health = &ledger.Health{Check: entry.Check, Started: works, Reading: works}
		if works && p.Revision == "blind" {
			report.Health.FailingRead = &ledger.FailingRead{Resource: "widgets", Message: "forbidden", Persistent: true}
		} else if works && p.Revision != "idle" {
			report.Health.Writes, report.Health.StoredWrites, report.Health.Answered = 1, 1, []string{widgets.String()}
		}
	}
	return report
}

func (p *simPod) apply(w *world) {
	p.sendSlowWrites(w)
	p.proxy.Apply(w.parsed, p.UID)
	p.epoch = p.proxy.Standing().Ack.Epoch
	if entry := w.parsed.Pods[p.UID]; p.started && entry != nil && entry.Epoch == p.epoch {
		w.check(!entry.Wait && p.sharded() == (entry.Config != ""), "%s changed between waiting, sharded and unsharded", p.Name)
	}
	access := p.proxy.Snapshot().Access
	if access == nil {
		return
	}
	var reads, writes uint64
	for i, object := range simObjects {
		if access.View.Reads(access.View.Layout.Resource(widgets), object) {
			reads |= 1 << i
		}
		if access.MayWrite(widgets, object) {
			writes |= 1 << i
		}
	}
	w.check(!p.started || p.serving == access.View.Serving, "%s changed between serving and a shard", p.Name)
	w.check(!access.View.Serving || reads == allObjects && !access.Granted(), "serving pod %s has a grant, or a partial view", p.Name)
	p.serving = access.View.Serving
	w.check(!p.started || reads == p.reads || p.workload.everLive, "the view of %s changed under the Restart policy", p.Name)
	if access.View.Shard != p.shard || writes != p.writes {
		w.note("%s (%s): shard %q, writes %x", p.Name, p.Revision, access.View.Shard, writes)
	}
	p.shard, p.granted, p.reads, p.writes, p.checked = access.View.Shard, access.Granted(), reads, writes, false
}

// sendSlowWrites has the operator write just before the rules change. Some of the writes are never answered.
func (p *simPod) sendSlowWrites(w *world) {
	if !p.granted || w.acts() {
		return
	}
	for range 8 {
		i := w.rand.IntN(len(simObjects))
		write, verdict := p.proxy.BeginWrite(state.Target{Resource: widgets, Object: simObjects[i]})
		if verdict != state.Allowed {
			continue
		}
		pending := pendingWrite{objects: 1 << i, shard: p.shard, until: w.now.Add(time.Duration(w.rand.IntN(35)) * time.Second), answer: write}
		if w.rand.IntN(30) == 0 {
			write.End(true)
			pending.answer = nil
		}
		p.pending = append(p.pending, pending)
	}
}

// operate is the kubelet and the operator.
func (p *simPod) operate(w *world) {
	before := [3]bool{p.Running, p.ContainersReady, p.Ready}
	started, crashing := !p.Meshed || p.started, p.crashing || p.Revision == "crash"
	p.Started, p.ContainersReady, p.Running = started, p.Running, started && !crashing
	p.Ready = p.ContainersReady && (p.GateOpen || !p.Meshed)
	if started && crashing && w.now.Sub(p.RestartedAt) > 10*time.Second {
		p.ExitsOften, p.RestartedAt, w.dirty = !p.RestartedAt.IsZero(), w.now, true
	}
	if before != [3]bool{p.Running, p.ContainersReady, p.Ready} {
		w.dirty, p.checked = true, false
	}
	switch {
	case !p.Running || w.lockless() || p.Revision == "mute":
	case p.sharded():
		p.elect(w)
	case w.holder == "":
		w.setHolder(p.UID)
		p.checked = false
	}
}

// elect is client-go's election: another's lock is taken once this pod has seen it unchanged for its duration.
func (p *simPod) elect(w *world) {
	lease, attempt := w.leases[p.shard], p.proxy.Election(p.proxy.Snapshot())
	if lease.renewed != p.lockSeen {
		p.lockSeen, p.lockSeenAt = lease.renewed, w.now
	}
	free := lease.holder == nil || w.now.Sub(p.lockSeenAt) > leaseDuration
	switch {
	case p.granted && (free || lease.holder == p):
		if lease.holder != p {
			w.changes[p.shard]++
			w.note("%s leads shard %q", p.Name, p.shard)
		}
		w.leases[p.shard] = simLease{p, w.now}
		attempt.Won(p.UID, leaseDuration)
	case lease.holder != p:
		attempt.Saw("another")
	}
}

func names(pods []*simPod) string {
	var all []string
	for _, p := range pods {
		all = append(all, p.UID)
	}
	return strings.Join(all, " ")
}
