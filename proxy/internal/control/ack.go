package control

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// rereadEvery is how soon a Lease that somebody deleted or emptied gets its acknowledgement back.
const rereadEvery = 30 * time.Second

var (
	leases    = schema.GroupVersionResource{Group: "coordination.k8s.io", Version: "v1", Resource: "leases"}
	errSealed = errors.New("the manager has counted this pod out, so its proxy will not serve again")
)

func (l *Loop) acknowledgeChanges(ctx context.Context) {
	reread := time.NewTicker(rereadEvery)
	defer reread.Stop()
	for retry := (retrier{}); ; {
		recheck, err := l.acknowledge(ctx, false)
		if errors.Is(err, errSealed) {
			l.State.Close()
			l.Log.Error(err.Error())
			return
		}
		if err != nil {
			if !retry.wait(ctx) {
				return
			}
			if l.lease.found {
				l.Metrics.AckFailures.Inc()
			}
			if retry.worthLogging() {
				l.Log.Warn("Cannot acknowledge the rules; if this lasts, check that the ControllerMesh manager is running", zap.Error(err))
			}
			continue
		}
		retry = retrier{}
		var due <-chan time.Time
		if !recheck.IsZero() {
			due = time.After(time.Until(recheck))
		}
		select {
		case <-l.State.Changed():
		case <-due:
		case <-reread.C:
			l.lease.object = nil
		case <-ctx.Done():
			return
		}
	}
}

// acknowledge stores the state as it is now, and returns when time alone may change it.
func (l *Loop) acknowledge(ctx context.Context, stopped bool) (recheck time.Time, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := l.lease.load(ctx); err != nil {
		return recheck, err
	}
	report := l.State.Report()
	ack := &report.Ack
	ack.Started, ack.Version, ack.Problem, ack.Stopped = l.started, l.Version, l.problem(), stopped && !ack.Draining
	l.Report(ack)
	text, err := ack.Encode()
	if err != nil {
		return recheck, err
	}
	if text != l.lease.object.GetAnnotations()[rules.AckAnnotation] || report.Stored != nil {
		version, err := l.lease.store(ctx, text)
		if err != nil {
			return recheck, err
		}
		l.Log.Info("Acknowledged", zap.Int64("epoch", ack.Epoch), zap.String("shard", l.State.Shard()),
			zap.Bool("leading", !ack.LeadingSince.IsZero()), zap.Bool("draining", ack.Draining), zap.Bool("stopped", ack.Stopped))
		if report.Stored != nil {
			report.Stored(version)
		}
	}
	if report.Servable && !stopped {
		l.open()
	}
	return report.Recheck, nil
}

// lease is the pod's Lease, written by compare-and-swap from one goroutine at a time.
type lease struct {
	client dynamic.ResourceInterface
	name   string
	// first is given the acknowledgement that an earlier proxy of this pod left.
	first func(rules.Ack)
	found bool
	// object is nil when it has to be read again.
	object *unstructured.Unstructured
}

func (l *lease) load(ctx context.Context) error {
	if l.object != nil {
		return nil
	}
	object, err := l.client.Get(ctx, l.name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	ack, err := rules.DecodeAck(object.GetAnnotations())
	if err != nil {
		ack = &rules.Ack{Draining: true} // Whatever it said, an earlier proxy may have been writing.
	}
	if ack != nil && ack.Sealed {
		return errSealed
	}
	if ack != nil && !l.found {
		l.first(*ack)
	}
	l.object, l.found = object, true
	return nil
}

// store writes an acknowledgement, and returns the resourceVersion of that write.
func (l *lease) store(ctx context.Context, ack string) (uint64, error) {
	object := l.object
	l.object = nil
	// The time makes each write a change, and so gives it a new resourceVersion.
	err := errors.Join(
		unstructured.SetNestedField(object.Object, ack, "metadata", "annotations", rules.AckAnnotation),
		unstructured.SetNestedField(object.Object, time.Now().UTC().Format(metav1.RFC3339Micro), "spec", "renewTime"))
	if err != nil {
		return 0, err
	}
	if object, err = l.client.Update(ctx, object, metav1.UpdateOptions{}); err != nil {
		return 0, err
	}
	version, err := strconv.ParseUint(object.GetResourceVersion(), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("the resourceVersion of Lease %s is not a number: %w", l.name, err)
	}
	l.object = object
	return version, nil
}
