package main

import (
	"context"
	"errors"
	"os"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	widgetv1 "ctrlmesh.dev/ctrlmesh/examples/widget/api/v1"
)

const managedByLabel = "app.kubernetes.io/managed-by"

type reconciler struct {
	client   client.Client
	pod      corev1.ObjectReference
	group    string
	version  string
	image    string
	passEnv  string
	callTime time.Duration
	workers  int
}

func (r *reconciler) setup(mgr ctrl.Manager) error {
	r.client = mgr.GetClient()
	r.pod = corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: os.Getenv("POD_NAMESPACE"), Name: os.Getenv("POD_NAME")}
	if r.pod.Namespace == "" || r.pod.Name == "" {
		return errors.New("set POD_NAMESPACE and POD_NAME, as deploy/operator.yaml does")
	}
	specChanged := builder.WithPredicates(predicate.GenerationChangedPredicate{})
	return ctrl.NewControllerManagedBy(mgr).
		For(&widgetv1.Widget{}, specChanged).
		Owns(&appsv1.Deployment{}, specChanged).
		WithOptions(controller.Options{MaxConcurrentReconciles: r.workers}).
		Complete(r)
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var widget widgetv1.Widget
	if err := r.client.Get(ctx, req.NamespacedName, &widget); err != nil {
		if apierrors.IsNotFound(err) {
			err = r.reportDeleted(ctx, req)
		}
		return ctrl.Result{}, err
	}

	select {
	case <-time.After(r.callTime):
	case <-ctx.Done():
		return ctrl.Result{}, ctx.Err()
	}
	if err := r.ensureDeployment(ctx, &widget); err != nil {
		return ctrl.Result{}, err
	}

	status := widgetv1.WidgetStatus{ObservedGeneration: widget.Generation, ReconciledBy: r.pod.Name, OperatorVersion: r.version}
	if widget.Status == status {
		return ctrl.Result{}, nil
	}
	patch := client.MergeFrom(widget.DeepCopy())
	widget.Status = status
	return ctrl.Result{}, client.IgnoreNotFound(r.client.Status().Patch(ctx, &widget, patch))
}

// reportDeleted stands where an operator without finalizers would destroy what it had made outside the cluster.
func (r *reconciler) reportDeleted(ctx context.Context, req ctrl.Request) error {
	return r.client.Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: r.pod.Namespace, GenerateName: "widget-deleted-"},
		InvolvedObject: r.pod,
		Type:           corev1.EventTypeNormal,
		Reason:         "WidgetDeleted",
		Message:        req.String(),
	})
}

func (r *reconciler) ensureDeployment(ctx context.Context, widget *widgetv1.Widget) error {
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: widget.Namespace, Name: widget.Name}}
	_, err := ctrl.CreateOrUpdate(ctx, r.client, deployment, func() error {
		metav1.SetMetaDataLabel(&deployment.ObjectMeta, managedByLabel, r.group)
		metav1.SetMetaDataAnnotation(&deployment.ObjectMeta, "example.com/message", widget.Spec.Message)
		deployment.Spec.Replicas = &widget.Spec.Replicas
		if deployment.CreationTimestamp.IsZero() {
			pods := map[string]string{"widget": string(widget.UID)}
			deployment.Spec.Selector = &metav1.LabelSelector{MatchLabels: pods}
			deployment.Spec.Template.Labels = pods
			deployment.Spec.Template.Spec.Containers = []corev1.Container{{Name: "widget"}}
		}
		deployment.Spec.Template.Spec.Containers[0].Image = r.image
		if r.passEnv != "" {
			deployment.Spec.Template.Spec.Containers[0].Env = []corev1.EnvVar{{Name: r.passEnv, Value: os.Getenv(r.passEnv)}}
		}
		return ctrl.SetControllerReference(widget, deployment, r.client.Scheme())
	})
	return err
}
