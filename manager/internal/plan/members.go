package plan

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
)

const (
	// ackTimeout is how long a pod has to acknowledge that it gave something up, before it is deleted.
	ackTimeout = 15 * time.Second
	// The apiserver remembers a verified token for 10 s, and accepts that of a terminating pod for a minute past its
	// grace period. Two seconds are added for clocks that differ.
	tokenOutlivesPod      = 12 * time.Second
	tokenOutlivesDeletion = time.Minute + tokenOutlivesPod
)

func (m *member) acked() bool { return m.ack != nil && m.ack.Epoch == m.Epoch }

// holds reports whether the pod may be writing.
func (m *member) holds() bool { return len(m.Grant) > 0 || len(m.Held) > 0 || m.Unknown }

// staying reports whether the pod is alive and not on its way out.
func (m *member) staying() bool { return m.pod.live() && !m.Leaving && !m.Evict }

func (m *member) seated() bool { return m.staying() && m.Shard != "" }

// spare reports whether the pod's proxy runs and waits for a shard.
func (m *member) spare() bool { return m.staying() && m.Shard == "" && m.acked() }

// enroll gives each new meshed pod an entry, and joins entries with their pods.
func (p *planner) enroll(ledgerLost bool) {
	pods := map[string]*Pod{}
	for i := range p.Pods {
		if pod := &p.Pods[i]; pod.Meshed {
			pods[pod.UID] = pod
		}
	}
	add := func(uid, name string) {
		m := &member{Pod: &ledger.Pod{Name: name, Wait: true}, uid: uid, ack: p.Acks[uid]}
		if m.ack != nil && m.ack.Config != "" {
			m.Pod = &ledger.Pod{Name: name, Config: m.ack.Config, Unknown: true, Leaving: true, Admitted: true, Since: p.now}
		} else if m.ack != nil && m.ack.Unsharded {
			m.Wait, m.Admitted = false, true
		}
		p.touch(m)
		p.Ledger.Pods[uid] = m.Pod
	}
	for uid, pod := range pods {
		if p.Ledger.Pods[uid] == nil && (pod.live() || ledgerLost) {
			add(uid, pod.Name)
		}
	}
	for uid, ack := range p.Acks {
		if ledgerLost && p.Ledger.Pods[uid] == nil && ack != nil && ack.Config != "" && !ack.Sealed {
			add(uid, uid)
		}
	}
	for uid, entry := range p.Ledger.Pods {
		p.members = append(p.members, &member{Pod: entry, uid: uid, pod: pods[uid], ack: p.Acks[uid]})
	}
	slices.SortFunc(p.members, func(a, b *member) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.uid, b.uid)) })
}

// countOut forgets the grants that pods can no longer be using, and then the pods that are gone.
func (p *planner) countOut() {
	for _, m := range p.members {
		if m.acked() && !m.ack.Draining {
			m.Held, m.Unknown, m.Since = nil, false, time.Time{}
		}
		switch {
		case m.pod.live():
			// A proxy writes only on a change, so one whose Lease was recreated needs a change to answer.
			if m.ack == nil && p.now.Sub(time.UnixMilli(m.Epoch)) > resync {
				p.touch(m)
			}
		case m.holds() && (m.ack != nil && m.ack.Sealed || p.fallenSilent(m)):
			m.Grant, m.Held, m.Unknown = nil, nil, false
			p.touch(m)
		}
	}
	p.members = slices.DeleteFunc(p.members, func(m *member) bool {
		gone := (m.pod == nil || m.pod.Finished) && !m.holds()
		if gone {
			delete(p.Ledger.Pods, m.uid)
		}
		return gone
	})
}

// fallenSilent reports whether a departed pod's token is dead and its last write has timed out. Nothing less fences a
// process that is merely paused.
func (p *planner) fallenSilent(m *member) bool {
	var lastSend time.Time
	switch {
	case m.pod == nil:
		lastSend = p.now.Add(tokenOutlivesPod)
	case m.pod.Finished:
		lastSend = p.now
	default:
		lastSend = m.pod.DeletionTime.Add(tokenOutlivesDeletion)
	}
	if quiet := lastSend.Add(ledger.WriteTimeout).UTC(); m.QuietAt.IsZero() || quiet.Before(m.QuietAt) {
		m.QuietAt = quiet
	}
	return p.reached(m.QuietAt)
}

// assignConfigs decides, for each pod whose operator has not started, whether it is sharded and by which config.
func (p *planner) assignConfigs() {
	for _, m := range p.members {
		if !m.Wait || !m.pod.live() {
			continue
		}
		config, undecided := p.configFor(m.pod)
		if config != m.Config {
			m.Config, m.Shard, m.View = config, "", ""
			p.touch(m)
		}
		if config == "" && !undecided {
			m.Wait, m.Admitted = false, true
			p.touch(m)
		}
	}
}

// configFor finds a pod's config. With none, undecided says that the pod must not start unsharded either.
func (p *planner) configFor(pod *Pod) (name string, undecided bool) {
	for _, config := range p.Configs {
		if config.DeletionTimestamp == nil && (pod.WantsConfig == "" || pod.WantsConfig == config.Name) &&
			selectorOf(&config.Spec.Selector).Matches(pod.Labels) {
			return config.Name, false
		}
	}
	for _, record := range p.Ledger.Configs {
		if parseSelector(record.Selector).Matches(pod.Labels) {
			return "", true
		}
	}
	// After a lost ledger, shards of a config that is gone may still be writing.
	return "", pod.WantsConfig != "" || slices.ContainsFunc(p.members, func(m *member) bool { return m.Unknown })
}

// evict deletes the pods that have given up their shard, and those that do not answer.
func (p *planner) evict() {
	for _, m := range p.members {
		if !m.pod.live() || m.Evict {
			continue
		}
		patience := ackTimeout
		if m.acked() {
			patience += ledger.WriteTimeout // it is draining
		}
		switch {
		case (len(m.Held) > 0 || m.Unknown) && p.reached(m.Since.Add(patience)):
			m.Evict = true
			p.warn(m.Config, "PodUnresponsive", "Deleting pod "+m.Name+": its proxy did not acknowledge a handover")
		case m.Leaving && !m.holds() && m.pod.Replaceable:
			m.Evict = true
		}
	}
}

func (p *planner) warn(config, reason, message string) {
	p.out.Events = append(p.out.Events, Event{Config: config, Reason: reason, Message: message, Warning: true})
}

func (p *planner) inform(config, reason, message string) {
	p.out.Events = append(p.out.Events, Event{Config: config, Reason: reason, Message: message})
}

// selectorOf makes a selector that does not parse select nothing; the config's status reports it.
func selectorOf(s *metav1.LabelSelector) labels.Selector {
	selector, err := metav1.LabelSelectorAsSelector(s)
	if err != nil {
		return labels.Nothing()
	}
	return selector
}

func parseSelector(text string) labels.Selector {
	selector, err := labels.Parse(text)
	if err != nil || text == "" {
		return labels.Nothing()
	}
	return selector
}
