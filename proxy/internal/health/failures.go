package health

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

const (
	// maxFailing bounds the tasks that are remembered as failing. The longest untried go first.
	maxFailing = 500
	maxStreaks = 64

	// A run of failures is no mishap once it has so many over so long. An apiserver that is unwell gets longer.
	persistentReads  = 3
	persistentMisses = 5
	persistentSpan   = 10 * time.Second
	unavailableSpan  = 2 * time.Minute
	// retryPatience is the least time after which a read that has not been tried again counts as given up.
	retryPatience = 15 * time.Second
)

// failures tells the operator's failures from mishaps, and from what is not its fault.
type failures struct {
	// failing has when each task last failed, until it succeeds.
	failing map[ledger.TaskID]time.Time
	excused []ledger.TaskID
	// reads are runs of failed lists and watches. misses are runs of writes to one resource that all got 404 or 409.
	reads, misses streaks
}

type streak struct {
	count       int
	first, last time.Time
	// read describes the last failure of a list or watch.
	read ledger.FailingRead
}

type streaks map[ledger.TaskID]*streak

func (s *streaks) extend(task ledger.TaskID) *streak {
	if *s == nil || len(*s) == maxStreaks && (*s)[task] == nil {
		*s = streaks{} // One that matters is soon back.
	}
	run := cmp.Or((*s)[task], &streak{first: time.Now()})
	run.count, run.last, (*s)[task] = run.count+1, time.Now(), run
	return run
}

// taskID is the same in every pod.
func taskID(parts ...string) ledger.TaskID {
	hash := fnv.New32a()
	_, _ = io.WriteString(hash, strings.Join(parts, "/")) // A hash takes every write.
	return ledger.TaskID(hash.Sum32())
}

// fail reports whether the old leader failed at the task too.
func (f *failures) fail(task ledger.TaskID) (excused bool) {
	if f.failing == nil {
		f.failing = map[ledger.TaskID]time.Time{}
	}
	if f.failing[task] = time.Now(); len(f.failing) > maxFailing {
		tasks := slices.Collect(maps.Keys(f.failing))
		delete(f.failing, slices.MinFunc(tasks, func(a, b ledger.TaskID) int { return f.failing[a].Compare(f.failing[b]) }))
	}
	return slices.Contains(f.excused, task)
}

func (f *failures) noteRead(r *observe.Request) {
	resource := r.GroupResource().String()
	task := taskID(r.Verb, resource, r.Namespace, r.Name)
	switch {
	case r.Succeeded():
		for _, verb := range []string{request.List, request.Watch} {
			if done := taskID(verb, resource, r.Namespace, r.Name); verb == r.Verb || r.IsStreamingList() {
				delete(f.failing, done)
				delete(f.reads, done)
			}
		}
	case r.Code == 0 || r.Unanswered || r.Code == http.StatusGone: // None of these says anything about the operator.
	case !f.fail(task):
		run, span := f.reads.extend(task), persistentSpan
		if r.Code == http.StatusTooManyRequests || r.Code > http.StatusInternalServerError {
			span = unavailableSpan
		}
		run.read = ledger.FailingRead{
			Resource: fmt.Sprintf("%.300s", resource), Message: fmt.Sprintf("%.500s", cmp.Or(r.Status.Message, http.StatusText(r.Code))),
			Persistent: run.count >= persistentReads && run.last.Sub(run.first) >= span,
		}
	}
}

// worstRead forgets the reads that the operator has given up, such as one look at an optional resource.
func (f *failures) worstRead() (worst *ledger.FailingRead) {
	for _, task := range slices.Sorted(maps.Keys(f.reads)) {
		switch run := f.reads[task]; {
		case slices.Contains(f.excused, task) || time.Since(run.last) > retryPatience+2*run.last.Sub(run.first):
			delete(f.reads, task)
		case worst == nil || run.read.Persistent && !worst.Persistent:
			worst = new(run.read)
		}
	}
	return worst
}

// outcome is what a write says about the operator.
type outcome int

const (
	stored outcome = iota
	failed
	// missed is a conflict or a missing object. Any operator meets those, so it proves nothing either way.
	missed
	// excused is a failure that any version would have had.
	excused
)

func (f *failures) noteWrite(r *observe.Request) outcome {
	if r.Succeeded() && len(f.failing)+len(f.misses) == 0 {
		return stored
	}
	resource := r.GroupResource().String()
	object, kind := taskID(resource, r.Subresource, r.Namespace, r.TargetName()), taskID(resource, r.Subresource)
	switch {
	case r.Succeeded():
		delete(f.failing, object)
		delete(f.failing, kind)
		delete(f.misses, kind)
		return stored
	case apierrors.HasStatusCause(&apierrors.StatusError{ErrStatus: r.Status}, "NamespaceTerminating"):
		return excused
	case r.Code == http.StatusConflict && r.Verb == request.Create, r.Code == http.StatusNotFound && r.IsDelete():
		return missed // That is how operators make sure that an object exists, or does not.
	case r.Code == http.StatusConflict || r.Code == http.StatusNotFound:
		if run := f.misses.extend(kind); run.count < persistentMisses || run.last.Sub(run.first) < persistentSpan {
			return missed
		}
		object = kind
	}
	if f.fail(object) {
		return excused
	}
	return failed
}
