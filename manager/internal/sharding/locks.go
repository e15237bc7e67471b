package sharding

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan"
)

const (
	leaderAnnotation = "control-plane.alpha.kubernetes.io/leader"
	// holdSeconds, ten years, keeps the lock held while the manager is down.
	holdSeconds = 10 * 365 * 24 * 60 * 60
	// assumedDuration stands in for a record that gives none.
	assumedDuration = time.Minute
	// renewAfter is the age at which a ConfigMap lock is written again.
	renewAfter = 2 * time.Second
)

// originalLock is the lock that an operator would use without the mesh.
type originalLock struct {
	// object has no resourceVersion if the lock does not exist.
	object   client.Object
	holder   string
	duration time.Duration
}

// leaderRecord is the annotation of a ConfigMap lock. Python writes the duration as a string.
type leaderRecord struct {
	HolderIdentity       string      `json:"holderIdentity"`
	LeaseDurationSeconds json.Number `json:"leaseDurationSeconds"`
	AcquireTime          string      `json:"acquireTime"`
	RenewTime            string      `json:"renewTime"`
}

func blankLock(lock election.Lock) client.Object {
	objectMeta := metav1.ObjectMeta{Namespace: lock.Namespace, Name: lock.Name}
	if lock.Kind == election.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: objectMeta}
	}
	return &coordinationv1.Lease{ObjectMeta: objectMeta}
}

func parseLock(object client.Object) *originalLock {
	lock := &originalLock{object: object}
	if lease, ok := object.(*coordinationv1.Lease); ok {
		lock.holder = ptr.Deref(lease.Spec.HolderIdentity, "")
		lock.duration = time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
	} else if text := object.GetAnnotations()[leaderAnnotation]; text != "" {
		var record leaderRecord
		if json.Unmarshal([]byte(text), &record) != nil && record.HolderIdentity == "" {
			record.HolderIdentity = "an unreadable record"
		}
		seconds, _ := record.LeaseDurationSeconds.Float64()
		lock.holder, lock.duration = record.HolderIdentity, time.Duration(seconds*float64(time.Second))
	}
	if lock.duration <= 0 {
		lock.duration = assumedDuration
	}
	return lock
}

// setHolder edits the object; an empty holder releases the lock.
func (l *originalLock) setHolder(holder string, now time.Time) error {
	switch object := l.object.(type) {
	case *coordinationv1.Lease:
		seconds, stamp := int32(holdSeconds), metav1.NewMicroTime(now)
		if holder == "" {
			seconds = 1
		}
		object.Spec.HolderIdentity, object.Spec.LeaseDurationSeconds = &holder, &seconds
		object.Spec.AcquireTime, object.Spec.RenewTime = &stamp, &stamp
	case *corev1.ConfigMap:
		if holder == "" {
			delete(object.Annotations, leaderAnnotation)
			return nil
		}
		stamp := now.UTC().Format(time.RFC3339)
		record, err := json.Marshal(leaderRecord{holder, json.Number(strconv.Itoa(holdSeconds)), stamp, stamp})
		if err != nil {
			return err
		}
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, leaderAnnotation, string(record))
	}
	return nil
}

// lockExpiry times how long locks have gone unchanged, by this process's own clock, as leader election does.
type lockExpiry struct {
	mutex sync.Mutex
	seen  map[election.Lock]sighting
}

type sighting struct {
	version string
	since   time.Time
}

func (e *lockExpiry) unchangedFor(lock election.Lock, version string) time.Duration {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if e.seen == nil {
		e.seen = map[election.Lock]sighting{}
	}
	if last, ok := e.seen[lock]; !ok || last.version != version {
		e.seen[lock] = sighting{version, time.Now()}
	}
	return time.Since(e.seen[lock].since)
}

func (r *reconciler) readLocks(ctx context.Context, seen *observation) error {
	var locks []election.Lock
	for _, config := range seen.Configs {
		locks = append(locks, plan.LockOf(config.ShardingConfig))
	}
	if seen.Ledger != nil {
		for _, layout := range seen.Ledger.Layouts {
			locks = append(locks, layout.Lock)
		}
		for _, config := range seen.Ledger.Configs {
			for _, claim := range config.Holds {
				locks = append(locks, claim.Lock)
			}
		}
	}
	seen.locks, seen.Holders = map[election.Lock]*originalLock{}, map[election.Lock]string{}
	for _, lock := range locks {
		if lock.Kind == election.None || seen.locks[lock] != nil {
			continue
		}
		object := blankLock(lock)
		if err := r.api.Get(ctx, client.ObjectKeyFromObject(object), object); client.IgnoreNotFound(err) != nil {
			return wrap(err, "read %s", lock.String())
		}
		seen.locks[lock] = parseLock(object)
		seen.Holders[lock] = seen.locks[lock].holder
		r.expiry.unchangedFor(lock, object.GetResourceVersion())
	}
	return nil
}

func (r *reconciler) applyLocks(ctx context.Context, seen *observation, next *plan.Plan) error {
	var errs []error
	for _, hold := range next.Take {
		lock := seen.locks[hold.Lock]
		age := r.expiry.unchangedFor(hold.Lock, lock.object.GetResourceVersion())
		due := lock.holder == "" || strings.HasPrefix(lock.holder, hold.Prefix) || age > lock.duration
		if lock.holder == hold.Holder {
			due = hold.Lock.Kind == election.ConfigMap && age >= renewAfter
		}
		if due {
			errs = append(errs, wrap(r.writeLock(ctx, seen, hold.Lock, hold.Holder), "take %s", hold.Lock.String()))
		}
	}
	for _, hold := range next.Release {
		errs = append(errs, wrap(r.writeLock(ctx, seen, hold.Lock, ""), "release %s", hold.Lock.String()))
	}
	return errors.Join(errs...)
}

func (r *reconciler) writeLock(ctx context.Context, seen *observation, name election.Lock, holder string) error {
	if err := r.confirmLedger(ctx, seen); err != nil {
		return err
	}
	lock := seen.locks[name]
	if holder != lock.holder {
		log.FromContext(ctx).Info("Changing the holder of an operator's own lock", "lock", name.String(), "from", lock.holder, "to", holder)
	}
	if err := lock.setHolder(holder, time.Now()); err != nil {
		return err
	}
	var err error
	if lock.object.GetResourceVersion() == "" {
		err = r.client.Create(ctx, lock.object)
	} else {
		err = r.client.Update(ctx, lock.object)
	}
	r.expiry.unchangedFor(name, lock.object.GetResourceVersion())
	return err
}
