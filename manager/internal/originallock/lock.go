// Package originallock takes, keeps and releases the lock that an operator would use without the mesh. While the manager
// holds it, no pod can lead outside the shards.
package originallock

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
)

const (
	// holdFor keeps the lock held while the manager is down. Some electors add the record's duration to the time when they
	// first saw it, and others their own duration to its renewTime, so both are this far ahead.
	holdFor = 10 * 365 * 24 * time.Hour
	// assumedDuration stands in for a record that gives none.
	assumedDuration = time.Minute
	// noteAnnotation tells a person what the hold is for.
	noteAnnotation = "ctrlmesh.dev/held"
)

// Lock is an original lock as it was last read or written.
type Lock struct {
	Name election.Lock
	// object has no resourceVersion if the lock does not exist.
	object client.Object
	record election.Record
}

// Blank returns an object of the lock's kind and name.
func Blank(name election.Lock) client.Object {
	objectMeta := metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}
	if name.Kind == election.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: objectMeta}
	}
	return &coordinationv1.Lease{ObjectMeta: objectMeta}
}

// Read reads a lock, which may be missing.
func Read(ctx context.Context, reader client.Reader, name election.Lock) (*Lock, error) {
	object := Blank(name)
	if err := reader.Get(ctx, client.ObjectKeyFromObject(object), object); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("read %s: %w", name, err)
	}
	return parse(name, object)
}

func parse(name election.Lock, object client.Object) (*Lock, error) {
	record, err := election.Read(name.Kind, object)
	return &Lock{Name: name, object: object, record: record}, err
}

// Holder is "" if the lock is free or missing.
func (l *Lock) Holder() string { return l.record.Holder() }

// Version changes with every write.
func (l *Lock) Version() string { return l.object.GetResourceVersion() }

// Duration is how long the holder keeps the lock without renewing it.
func (l *Lock) Duration() time.Duration {
	if l.record.StatedDuration == 0 {
		return assumedDuration
	}
	return l.record.StatedDuration
}

// configMapRecord is the record of a ConfigMap lock.
type configMapRecord struct {
	HolderIdentity       string `json:"holderIdentity"`
	LeaseDurationSeconds int32  `json:"leaseDurationSeconds"`
	AcquireTime          string `json:"acquireTime"`
	RenewTime            string `json:"renewTime"`
}

// Hold takes or renews the lock, unless it has changed since it was read.
func (l *Lock) Hold(ctx context.Context, c client.Writer, holder string) error {
	now, seconds := time.Now().UTC(), int32(holdFor/time.Second)
	annotations := map[string]string{}
	maps.Copy(annotations, l.object.GetAnnotations())
	owner, _ := ledger.ParseHolder(holder)
	annotations[noteAnnotation] = fmt.Sprintf("ControllerMesh holds this lock while ShardingConfig %s/%s shards its operator, and frees it when that is deleted. "+
		"If the mesh is gone, stop the sharded pods and delete this %s; the operator then makes it anew.", owner.Namespace, owner.Config, l.Name.Kind)
	if lease, ok := l.object.(*coordinationv1.Lease); ok {
		if l.Holder() != holder {
			lease.Spec.AcquireTime = new(metav1.NewMicroTime(now))
		}
		lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds, lease.Spec.RenewTime = &holder, &seconds, new(metav1.NewMicroTime(now.Add(holdFor)))
	} else {
		record, err := json.Marshal(configMapRecord{holder, seconds, now.Format(time.RFC3339), now.Add(holdFor).Format(time.RFC3339)})
		if err != nil {
			return err
		}
		annotations[election.RecordAnnotation] = string(record)
	}
	l.object.SetAnnotations(annotations)
	if l.Version() == "" {
		return c.Create(ctx, l.object)
	}
	return c.Update(ctx, l.object)
}

// Release frees the lock, unless it has changed since it was read.
//
// Electors disagree on whether an empty holder or none at all means free, but all of them create a missing lock. So a
// lock that holds nothing but its record is deleted. Any other was made by someone else, perhaps because the operator may
// not create it; it gets a record that has expired.
func (l *Lock) Release(ctx context.Context, c client.Writer) error {
	delete(l.object.GetAnnotations(), noteAnnotation)
	delete(l.object.GetAnnotations(), election.RecordAnnotation)
	bare := len(l.object.GetAnnotations())+len(l.object.GetLabels())+len(l.object.GetOwnerReferences())+len(l.object.GetFinalizers()) == 0
	switch object := l.object.(type) {
	case *coordinationv1.Lease:
		object.Spec.HolderIdentity, object.Spec.LeaseDurationSeconds = new(""), new(int32(1))
		object.Spec.RenewTime = new(metav1.NewMicroTime(time.Now().Add(-24 * time.Hour)))
	case *corev1.ConfigMap:
		bare = bare && len(object.Data)+len(object.BinaryData) == 0
	}
	if bare {
		return client.IgnoreNotFound(c.Delete(ctx, l.object, client.Preconditions{ResourceVersion: new(l.Version())}))
	}
	return c.Update(ctx, l.object)
}
