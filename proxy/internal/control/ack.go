package control

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/own"
)

const (
	// rereadEvery is how soon a Lease that somebody deleted or emptied gets its acknowledgement back.
	rereadEvery = 30 * time.Second
	// reportEvery is how often changed counts are reported. Each report is a write to the cluster.
	reportEvery = 10 * time.Second
)

var errSealed = errors.New("the manager has recorded that this pod has stopped, so its proxy will not serve again")

func (l *Loop) acknowledgeChanges(ctx context.Context) {
	reread, report := time.Tick(rereadEvery), time.Tick(reportEvery)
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
				l.Log.Warn("Cannot acknowledge the ledger; if this lasts, check that the ControllerMesh manager is running", "error", err)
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
		case <-l.reread:
			l.lease.object = nil
		case <-report: // One that says nothing new is not written.
		case <-reread:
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
	standing := l.State.Standing()
	ack := &standing.Ack
	ack.Started, ack.Version, ack.Stopped = l.started, l.Version, stopped && !ack.Draining
	ackText, reportText := ack.Encode(), l.report().Encode()
	stored := l.lease.object.GetAnnotations()
	if ackText != stored[ledger.AckAnnotation] || reportText != stored[ledger.ReportAnnotation] {
		if err := l.lease.store(ctx, ackText, reportText); err != nil {
			return recheck, err
		}
	}
	if ackText != stored[ledger.AckAnnotation] {
		l.Log.Info("Acknowledged", "epoch", ack.Epoch, "shard", l.State.Shard(),
			"leading", !ack.LeadingSince.IsZero(), "draining", ack.Draining, "stopped", ack.Stopped)
	}
	if standing.Servable && !stopped {
		l.open()
	}
	return standing.Recheck, nil
}

// lease is the pod's Lease, written by compare-and-swap from one goroutine at a time.
type lease struct {
	client own.Objects
	name   string
	// first is given the acknowledgement that an earlier proxy of this pod left.
	first func(ledger.Ack)
	found bool
	// object is nil when it has to be read again.
	object *unstructured.Unstructured
}

func (l *lease) load(ctx context.Context) error {
	if l.object != nil {
		return nil
	}
	object, err := l.client.Get(ctx, l.name)
	if err != nil {
		return err
	}
	ack, err := ledger.DecodeAck(object.GetAnnotations())
	if err != nil {
		ack = &ledger.Ack{Draining: true} // Whatever it said, an earlier proxy may have been writing.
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

func (l *lease) store(ctx context.Context, ack, report string) error {
	object := l.object
	l.object = nil
	err := errors.Join(
		unstructured.SetNestedField(object.Object, ack, "metadata", "annotations", ledger.AckAnnotation),
		unstructured.SetNestedField(object.Object, report, "metadata", "annotations", ledger.ReportAnnotation),
		unstructured.SetNestedField(object.Object, time.Now().UTC().Format(metav1.RFC3339Micro), "spec", "renewTime"))
	if err != nil {
		return err
	}
	if object, err = l.client.Update(ctx, object); err == nil {
		l.object = object
	}
	return err
}
