package backfill

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"
	toolscache "k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/wakeup"
)

const (
	pageSize = 500
	// maxBackoff paces the sweeps of a resource in which some object keeps refusing its label.
	maxBackoff = 5 * time.Minute
)

// labeller keeps one target right: it sweeps the objects that exist, and follows a watch meanwhile and afterwards.
// An informer would do both, at the price of holding every object.
type labeller struct {
	target
	backfill *Backfill
	stop     context.CancelFunc
	state    atomic.Pointer[state]
	trust    atomic.Int32
	// copied names an object whose label came from its controller, and stays wrong. More are bound to follow, so the label
	// is not trusted again.
	copied atomic.Pointer[string]
}

func (l *labeller) setTrust(trust Trust) {
	if l.copied.Load() != nil {
		trust = Distrusted
	}
	if Trust(l.trust.Swap(int32(trust))) != trust {
		l.backfill.progress.Send()
	}
}

func (l *labeller) report(s state) {
	if *l.state.Swap(&s) != s {
		l.backfill.log.Info(s.message, "resource", l.resource.GroupResource().String(), "label", l.label, "reason", s.reason)
		l.backfill.progress.Send()
	}
}

func (l *labeller) objects() metadata.Getter { return l.backfill.metadata.Resource(l.resource) }

func (l *labeller) run(ctx context.Context) {
	for {
		err := l.attempt(ctx)
		var denied deniedError
		switch {
		case ctx.Err() != nil:
			return
		case errors.As(err, &denied):
			l.setTrust(Distrusted)
			l.report(state{ReasonNotPermitted, fmt.Sprintf(
				"The manager may not label %s: add {apiGroups: [%q], resources: [%s], verbs: [%s]} to the ClusterRole ctrlmesh-backfill, or set labelPolicy: None.",
				l.resource.GroupResource(), l.resource.Group, l.resource.Resource, strings.Join(denied, ", "))})
		case apierrors.IsNotFound(err):
			l.backfill.resync.Send()
		case !expired(err):
			l.fail(err)
		}
		if !wakeup.Sleep(ctx, retryInterval) {
			return
		}
	}
}

func (l *labeller) fail(err error) {
	l.report(state{ReasonFailed, fmt.Sprintf("Cannot label %s, and will try again: %v.", l.resource.GroupResource(), err)})
}

// attempt runs until the watch can no longer be resumed or the objects cannot be listed.
func (l *labeller) attempt(ctx context.Context) error {
	if err := l.checkAccess(ctx); err != nil {
		return err
	}
	now, err := l.objects().List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return err
	}
	missed := wakeup.NewSignal()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return l.follow(ctx, now.ResourceVersion, missed) })
	group.Go(func() error { return l.sweepWhen(ctx, missed) })
	return group.Wait()
}

// deniedError lists the verbs that the manager lacks.
type deniedError []string

func (e deniedError) Error() string { return "not permitted to " + strings.Join(e, ", ") }

// checkAccess asks, because a 403 does not tell a missing permission from a policy that refuses one object.
func (l *labeller) checkAccess(ctx context.Context) error {
	var denied deniedError
	for _, verb := range []string{"list", "watch", "patch"} {
		review, err := l.backfill.client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
			Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
				Verb: verb, Group: l.resource.Group, Resource: l.resource.Resource,
			}},
		}, metav1.CreateOptions{})
		if err != nil {
			return fmt.Errorf("check the manager's permissions: %w", err)
		}
		if !review.Status.Allowed {
			denied = append(denied, verb)
		}
	}
	if denied != nil {
		return denied
	}
	return nil
}

// follow repairs objects as they change. It leaves one that it cannot repair to the next sweep.
func (l *labeller) follow(ctx context.Context, resourceVersion string, missed wakeup.Signal) error {
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, resourceVersion, &toolscache.ListWatch{WatchFuncWithContext: l.watch})
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		if event.Type == watch.Error {
			return apierrors.FromObject(event.Object)
		}
		if object, ok := event.Object.(metav1.Object); ok && event.Type != watch.Deleted && l.repair(ctx, object) != nil {
			missed.Send()
		}
	}
	return errors.New("the watch ended")
}

// watch has a resource that disappeared looked up again; a RetryWatcher would only wait for it.
func (l *labeller) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	w, err := l.objects().Watch(ctx, options)
	if apierrors.IsNotFound(err) {
		l.backfill.resync.Send()
	}
	return w, err
}

// sweepWhen sweeps at once, again while objects refuse their labels, and whenever the watch has missed one.
func (l *labeller) sweepWhen(ctx context.Context, missed wakeup.Signal) error {
	for backoff := retryInterval; ; {
		refusal, err := l.sweep(ctx)
		if err != nil {
			return err
		}
		if refusal == nil {
			l.report(labelled)
			backoff = retryInterval
			select {
			case <-missed:
			case <-ctx.Done():
			}
		} else {
			l.fail(refusal)
		}
		if !wakeup.Sleep(ctx, backoff) {
			return ctx.Err()
		}
		backoff = min(2*backoff, maxBackoff)
	}
}

// sweep repairs wrong labels, which hide objects from their owners, before missing ones, which only cost traffic.
// An object that refuses its label does not hold up the others; the first refusal is returned.
func (l *labeller) sweep(ctx context.Context) (refusal, err error) {
	repair := func(object metav1.Object) error {
		err := l.repair(ctx, object)
		if err == nil || refusal != nil {
			return ctx.Err()
		}
		refusal = fmt.Errorf("%s: %w", toolscache.MetaObjectToName(object), err)
		return l.checkAccess(ctx)
	}
	unlabelled := 0
	err = l.each(ctx, func(object metav1.Object) error {
		if _, ok := object.GetLabels()[l.label]; !ok {
			unlabelled++
			return nil
		}
		return repair(object)
	})
	if err != nil {
		return refusal, err
	}
	if refusal != nil {
		l.setTrust(Distrusted)
	} else {
		l.setTrust(Trusted)
	}
	if unlabelled == 0 {
		return refusal, nil
	}
	if was := l.state.Load().reason; was == ReasonChecking || was == ReasonNotPermitted || unlabelled > pageSize {
		l.report(state{ReasonBackfilling, fmt.Sprintf("Labelling %d %s, at up to %d a second.", unlabelled, l.resource.GroupResource(), patchesPerSecond)})
	}
	err = l.each(ctx, repair)
	return refusal, err
}

// each visits every object, a page at a time.
func (l *labeller) each(ctx context.Context, visit func(metav1.Object) error) error {
	for options := (metav1.ListOptions{Limit: pageSize}); ; {
		page, err := l.objects().List(ctx, options)
		// A long sweep outlives its snapshot. The apiserver then offers to go on in a newer one; the watch covers the difference.
		if status := apierrors.APIStatus(nil); expired(err) && errors.As(err, &status) && status.Status().Continue != "" {
			options.Continue = status.Status().Continue
			continue
		}
		if err != nil {
			return err
		}
		for i := range page.Items {
			if err := visit(&page.Items[i]); err != nil {
				return err
			}
		}
		if options.Continue = page.Continue; options.Continue == "" {
			return nil
		}
	}
}

// repair needs no precondition: the value depends only on the name and namespace that the patch is sent to.
func (l *labeller) repair(ctx context.Context, object metav1.Object) error {
	want := ownership.SlotLabelValue(l.label, ownership.Object{Namespace: object.GetNamespace(), Name: object.GetName()})
	if object.GetLabels()[l.label] == want {
		return nil
	}
	if ownership.KeepsCopiedLabel(object, l.label) {
		if l.copied.CompareAndSwap(nil, new(toolscache.MetaObjectToName(object).String())) {
			l.setTrust(Distrusted)
			l.backfill.progress.Send()
		}
		return nil
	}
	if err := l.backfill.limiter.Wait(ctx); err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, l.label, want)
	patched, err := l.objects().Namespace(object.GetNamespace()).Patch(ctx, object.GetName(), types.MergePatchType, patch,
		metav1.PatchOptions{FieldManager: "ctrlmesh-backfill"})
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err != nil:
		return err
	case patched.Labels[l.label] != want:
		return fmt.Errorf("an admission webhook or policy undoes the label %s", l.label)
	}
	return nil
}

func expired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }
