package control

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/own"
)

// watchLife is the least time after which the ledger is read afresh, in case a watch has gone silent.
const watchLife = 5 * time.Minute

// followLedger is a reflector for one object, but every list is a consistent read and it backs off far less. It reads a
// ledger only once, so that a sidecar at rest costs the same however many pods are in it.
func (l *Loop) followLedger(ctx context.Context) {
	var retry retrier
	var applied string
	apply := func(object *own.Object) {
		if object.GetResourceVersion() != applied {
			retry, applied = retrier{}, object.GetResourceVersion()
			l.apply(object)
		}
	}
	for {
		err := l.listAndWatch(ctx, applied, apply)
		if !retry.wait(ctx) {
			return
		}
		if err != nil && retry.worthLogging() {
			l.Log.Warn("Cannot read the ledger; if this lasts, check that the ControllerMesh manager is running", "error", err)
		}
	}
}

func (l *Loop) listAndWatch(ctx context.Context, applied string, apply func(*own.Object)) error {
	client := l.Client.Of(election.ConfigMap)
	listCtx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	list, err := client.List(listCtx, ledger.ConfigMapName)
	if err != nil {
		return err
	}
	since := list.ResourceVersion
	if len(list.Items) > 0 && list.Items[0].ResourceVersion != applied {
		object, err := client.Read(listCtx, ledger.ConfigMapName)
		if err != nil {
			return err
		}
		if apply(object); object.GetResourceVersion() != list.Items[0].ResourceVersion {
			since = object.GetResourceVersion() // It has changed again since the list.
		}
	}
	l.reread.Send()

	ctx, cancel = context.WithTimeout(ctx, watchLife+rand.N(watchLife))
	defer cancel()
	return client.Watch(ctx, ledger.ConfigMapName, since, func(event watch.EventType, object *own.Object) {
		if event != watch.Deleted { // The last ledger then stays in force.
			apply(object)
		}
	})
}

func (l *Loop) apply(configMap *own.Object) {
	stored, err := ledger.Decode(configMap.Data[ledger.ConfigMapKey])
	if err == nil && stored.Protocol < ledger.CurrentProtocol {
		err = errors.New("the manager that wrote it is older than this sidecar: finish upgrading the manager")
	}
	if err == nil {
		// Breakers come first, so that they hold from the operator's first request.
		err = l.Apply(stored)
		l.State.Apply(stored, l.PodUID)
		if entry := stored.Pods[l.PodUID]; entry != nil && entry.Epoch < l.State.Standing().Ack.Epoch {
			l.reread.Send()
		}
	}
	problem, valid := "", 1.0
	if err != nil {
		problem, valid = fmt.Sprintf("the proxy keeps its last good rules, because it cannot use ConfigMap %s: %v", ledger.ConfigMapName, err), 0
	}
	if l.Metrics.RulesValid.Set(valid); *l.ledgerProblem.Swap(&problem) != problem && err != nil {
		l.Log.Error(problem)
	}
	l.State.Notify()
}
