// Package overlay lets a preview's copy see its own writes. It keeps the result of each dry run, and each delete, and
// serves reads from the cluster plus that. Watches deliver only the copy's own changes, so that all copies of a run see the same.
//
// It never decides what is harmless: all that it sends passes the guard of package dryrun.
package overlay

import (
	"cmp"
	"encoding/json"
	"hash/crc32"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/keymutex"
	"k8s.io/utils/ptr"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
)

const (
	// MaxBytes bounds what is kept. A write past it is answered and forgotten, and the report says so.
	MaxBytes = 48 << 20
	// firstVersion is above any resourceVersion of the cluster's, so that clients find the copy's own to be later.
	firstVersion = 1 << 52
	// maxChanges is how often an object may change before that is a loop, which ends when watches are no longer told.
	maxChanges = 40
)

type object = unstructured.Unstructured

// Overlay is that of one copy.
type Overlay struct {
	spec *preview.Spec
	pod  preview.Object
	// active is called when the copy has done something new.
	active  func()
	writing keymutex.KeyMutex
	// withStatus has, by the path of a resource, whether its status is a subresource.
	withStatus sync.Map
	setup      atomic.Pointer[preview.Setup]
	seen       sightings
	listed     listed
	trust      trust

	mu      sync.Mutex
	entries map[preview.Object]*entry
	// log has each resource's changes in the order of their versions. grown is closed and replaced when there is another.
	log      map[string][]change
	grown    chan struct{}
	version  uint64
	bytes    int
	overflow bool
	failures map[preview.Object]string
}

// entry is an object that the copy has written, or that the user has changed for it.
type entry struct {
	id preview.Object
	// first is the object before the copy wrote to it, or nil if there was none. last is its latest state, also once it is gone.
	first, last []byte
	// history's elements never change, since copies of the entry share them and are read without the lock.
	history []revision
	// deleted says that it has been deleted at some time, and orphaned that its dependents were to stay.
	deleted, orphaned bool
	// applied has, by manager, the result of its last dry run of a server-side apply.
	applied map[string][]byte
}

type revision struct {
	version uint64
	exists  bool
	labels  labels.Set
	// state stands for all of the object but its timestamps. It is 0 for the first change.
	state uint32
}

type change struct {
	version uint64
	entry   *entry
}

// New returns an empty overlay.
func New(spec *preview.Spec, namespace, pod string, active func()) *Overlay {
	o := &Overlay{
		spec: spec, pod: preview.Object{Resource: "pods", Namespace: namespace, Name: pod}, active: active, writing: keymutex.NewHashed(64),
		entries: map[preview.Object]*entry{}, log: map[string][]change{}, grown: make(chan struct{}), version: firstVersion,
		failures: map[preview.Object]string{}, seen: newSightings(), listed: listed{objects: map[preview.Object][]byte{}},
		trust: trust{accepted: map[string]int{}, refused: map[string]bool{}},
	}
	o.setup.Store(&preview.Setup{})
	return o
}

// Prepare takes what the command sends before the operator starts.
func (o *Overlay) Prepare(setup *preview.Setup) {
	o.setup.Store(setup)
	o.Edit(setup.Edits)
}

// Edit makes the user's changes. They are no part of the report.
func (o *Overlay) Edit(edits []preview.Edit) {
	for _, edit := range edits {
		unlock := o.lock(edit.Object)
		stored := o.present(edit.Resource, decode(edit.Stored))
		current := o.current(edit.Object, stored)
		if wanted := decode(edit.Wanted); wanted == nil {
			o.remove(edit.Object, current, false)
		} else {
			if shown := o.present(edit.Resource, wanted); shown != nil && current != nil && stored != nil {
				wanted = carry(stored, shown, current)
			}
			o.keep(edit.Object, current, wanted, true)
			o.update(edit.Object, func(e *entry) { e.first = e.last })
		}
		unlock()
	}
}

// lock keeps other writes of an object waiting.
func (o *Overlay) lock(id preview.Object) (unlock func()) {
	o.writing.LockKey(id.String())
	return func() { _ = o.writing.UnlockKey(id.String()) }
}

func (e *entry) exists() bool { return e.history[len(e.history)-1].exists }
func (e *entry) loops() bool  { return len(e.history) > maxChanges }

// at returns the revision that was the latest at a version.
func (e *entry) at(version uint64) revision {
	i, _ := slices.BinarySearchFunc(e.history, version+1, func(r revision, v uint64) int { return cmp.Compare(r.version, v) })
	return e.history[i-1]
}

// lookup returns a copy of an object's entry, if it has one.
func (o *Overlay) lookup(id preview.Object) (entry, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return ptr.Deref(o.entries[id], entry{}), o.entries[id] != nil
}

func (o *Overlay) update(id preview.Object, edit func(*entry)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if e := o.entries[id]; e != nil {
		edit(e)
	}
}

// current returns an object as the copy is to see it, given what it would see of the cluster's. Either may be nil.
func (o *Overlay) current(id preview.Object, stored *object) *object {
	switch e, known := o.lookup(id); {
	case !known:
		return stored
	case e.exists():
		return decode(e.last)
	}
	return nil
}

// keep makes next an object's latest state, under a new version, and tells the watches.
func (o *Overlay) keep(id preview.Object, current, next *object, exists bool) {
	o.seen.noteSecret(id.Resource, next, math.MaxInt)
	next.SetResourceVersion("")
	var state uint32
	if _, again := o.lookup(id); again { // Most objects change only once, and masking is slow.
		state = crc32.ChecksumIEEE([]byte(preview.Mask(string(encode(withoutBookkeeping(next))), o.pod.Name)))
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	next.SetResourceVersion(strconv.FormatUint(o.version+1, 10))
	e, last := o.entries[id], encode(next)
	if e == nil {
		e = &entry{id: id, history: []revision{{}}}
		if current != nil {
			e.first, e.history[0] = encode(withoutBookkeeping(current)), revision{exists: true, labels: current.GetLabels()}
		}
	}
	growth := len(last) - len(e.last)
	if o.entries[id] == nil {
		growth += len(e.first)
	}
	if o.overflow = o.overflow || o.bytes+growth > MaxBytes; o.overflow {
		return
	}
	o.version++
	o.bytes, o.entries[id], e.last, e.deleted = o.bytes+growth, e, last, e.deleted || !exists
	if e.loops() {
		e.history = slices.Clone(e.history)
		e.history[len(e.history)-1].exists = exists
		return
	}
	if state == 0 || !slices.ContainsFunc(e.history, func(r revision) bool { return r.state == state && r.exists == exists }) {
		o.active()
	}
	e.history = append(e.history, revision{o.version, exists, next.GetLabels(), state})
	o.log[id.Resource] = append(o.log[id.Resource], change{o.version, e})
	close(o.grown)
	o.grown = make(chan struct{})
}

// remove deletes an object as the apiserver would: at once, or when its last finalizer has gone. It returns what is left of it.
func (o *Overlay) remove(id preview.Object, current *object, orphan bool) *object {
	if current == nil || current.GetDeletionTimestamp() != nil {
		return current
	}
	next := current.DeepCopy()
	stays := len(next.GetFinalizers()) > 0
	if stays {
		next.SetDeletionTimestamp(new(metav1.Now()))
		next.SetGeneration(next.GetGeneration() + 1)
	}
	o.keep(id, current, next, stays)
	o.update(id, func(e *entry) { e.deleted, e.orphaned = true, orphan })
	if !stays {
		return nil
	}
	return next
}

func decode(text []byte) *object {
	decoded := &object{}
	if utiljson.Unmarshal(text, &decoded.Object) != nil || decoded.Object == nil {
		return nil
	}
	return decoded
}

func encode(decoded *object) []byte {
	text, _ := json.Marshal(decoded.Object) // It came from JSON.
	return text
}

// withoutBookkeeping returns a shallow copy.
func withoutBookkeeping(whole *object) *object {
	fields := maps.Clone(whole.Object)
	metadata, _ := fields["metadata"].(map[string]any)
	metadata = maps.Clone(metadata)
	for _, key := range []string{"managedFields", "resourceVersion", "generation"} {
		delete(metadata, key)
	}
	fields["metadata"] = metadata
	return &object{Object: fields}
}
