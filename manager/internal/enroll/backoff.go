package enroll

import (
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

const (
	// freeMarks are the first, and one after a `kubectl rollout undo`.
	freeMarks  = 2
	firstDelay = 5 * time.Minute
	maxDelay   = 24 * time.Hour
)

// backoff spaces out the marks of a template that something else keeps resetting. Each mark and each reset is a rollout.
type backoff struct {
	mu    sync.Mutex
	marks map[types.UID]marks
}

type marks struct {
	count int
	last  time.Time
}

func (m marks) delay() time.Duration {
	if m.count < freeMarks {
		return 0
	}
	return min(firstDelay<<(2*min(m.count-freeMarks, 8)), maxDelay)
}

// wait returns how long it is until a workload may be marked again.
func (b *backoff) wait(workload types.UID, now time.Time) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	m := b.marks[workload]
	return max(0, m.last.Add(m.delay()).Sub(now))
}

func (b *backoff) marked(workload types.UID, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.marks == nil {
		b.marks = map[types.UID]marks{}
	}
	maps.DeleteFunc(b.marks, func(_ types.UID, m marks) bool { return now.Sub(m.last) > 2*maxDelay })
	b.marks[workload] = marks{b.marks[workload].count + 1, now}
}

func (b *backoff) forget(workload types.UID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.marks, workload)
}
