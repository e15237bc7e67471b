// Package enroll carries the inject annotation from a Deployment or StatefulSet to its pod template.
package enroll

import (
	"context"
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

const (
	conflictDelay  = 100 * time.Millisecond
	reasonEnrolled = "Enrolled"
)

// blank returns an empty workload, and pointers to its metadata and its template's.
type blank func() (workload client.Object, own, template *metav1.ObjectMeta)

var kinds = map[string]blank{
	"Deployment": func() (client.Object, *metav1.ObjectMeta, *metav1.ObjectMeta) {
		d := &appsv1.Deployment{}
		return d, &d.ObjectMeta, &d.Spec.Template.ObjectMeta
	},
	"StatefulSet": func() (client.Object, *metav1.ObjectMeta, *metav1.ObjectMeta) {
		s := &appsv1.StatefulSet{}
		return s, &s.ObjectMeta, &s.Spec.Template.ObjectMeta
	},
}

// Setup adds a controller for each kind of workload. They cache metadata only.
func Setup(mgr manager.Manager) error {
	concerned := predicate.NewPredicateFuncs(func(workload client.Object) bool {
		_, asks := workload.GetAnnotations()[podspec.Inject]
		_, enrolled := workload.GetAnnotations()[podspec.Enrolled]
		return asks || enrolled
	})
	concerned.DeleteFunc = func(event.DeleteEvent) bool { return false }
	changed := predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{})
	for kind, blank := range kinds {
		workload, _, _ := blank()
		err := builder.ControllerManagedBy(mgr).
			Named("enroll-"+strings.ToLower(kind)).
			For(workload, builder.OnlyMetadata, builder.WithPredicates(concerned, changed)).
			Complete(&reconciler{blank: blank, reader: mgr.GetAPIReader(), writer: mgr.GetClient(), recorder: mgr.GetEventRecorder("ctrlmesh-manager")})
		if err != nil {
			return fmt.Errorf("set up enrolment of %ss: %w", kind, err)
		}
	}
	return nil
}

type reconciler struct {
	blank    blank
	reader   client.Reader
	writer   client.Writer
	recorder events.EventRecorder
	backoff  backoff
}

func (r *reconciler) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	workload, own, template := r.blank()
	if err := r.reader.Get(ctx, req.NamespacedName, workload); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	before, _ := workload.DeepCopyObject().(client.Object)
	reason, err := mark(own, template)
	if err != nil {
		r.recorder.Eventf(workload, nil, corev1.EventTypeWarning, "InvalidAnnotation", "Enroll", "%.250s", err.Error())
		return reconcile.Result{}, nil
	}
	if on, _ := podspec.ParseSwitch(podspec.Inject, own.Annotations[podspec.Inject]); !on {
		r.backoff.forget(own.UID) // The user may ask again.
	}
	if reason == "" {
		return reconcile.Result{}, nil
	}
	if wait := r.backoff.wait(own.UID, time.Now()); reason == reasonEnrolled && wait > 0 {
		r.recorder.Eventf(workload, nil, corev1.EventTypeWarning, "TemplateKeepsBeingReset", "Enroll",
			"Something keeps removing %s from the pod template, and each time the pods restart, so the manager backs off. "+
				"Remove that annotation from this workload, and set it on the pod template in the operator or tool that manages it", podspec.Inject)
		return reconcile.Result{RequeueAfter: wait}, nil
	}
	// The workload's own controller answers the same edit, so a conflict is usual.
	err = r.writer.Patch(ctx, workload, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	if apierrors.IsConflict(err) {
		return reconcile.Result{RequeueAfter: conflictDelay}, nil
	}
	if err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(fmt.Errorf("mark the pod template: %w", err))
	}
	if reason == reasonEnrolled {
		r.backoff.marked(own.UID, time.Now())
	}
	r.recorder.Eventf(workload, nil, corev1.EventTypeNormal, reason, "Enroll", "The pod template now follows the annotation %s; pods change as they are replaced", podspec.Inject)
	return reconcile.Result{}, nil
}

// mark makes the template follow the workload's annotation, and returns the reason for an Event if it
// changed anything. It never touches a mark that the user put on the template.
func mark(own, template *metav1.ObjectMeta) (reason string, err error) {
	var wanted bool
	if value, set := own.Annotations[podspec.Inject]; set {
		if wanted, err = podspec.ParseSwitch(podspec.Inject, value); err != nil {
			return "", err
		}
	}
	enrolled := metav1.HasAnnotation(*own, podspec.Enrolled)
	switch {
	case wanted && !metav1.HasAnnotation(*template, podspec.Inject) && !metav1.HasLabel(*template, podspec.Inject):
		metav1.SetMetaDataAnnotation(template, podspec.Inject, "true")
		metav1.SetMetaDataAnnotation(own, podspec.Enrolled, "true")
		return reasonEnrolled, nil
	case !wanted && enrolled:
		if template.Annotations[podspec.Inject] == "true" {
			delete(template.Annotations, podspec.Inject)
		}
		delete(own.Annotations, podspec.Enrolled)
		return "Unenrolled", nil
	}
	return "", nil
}
