package harness

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/e2e/internal/audit"
	widgetv1 "ctrlmesh.dev/ctrlmesh/examples/widget/api/v1"
)

// CreateWidgets puts a Widget of no replicas, named after the operator's namespace, into each namespace.
func (o *Operator) CreateWidgets(namespaces ...string) {
	o.t.Helper()
	for _, namespace := range namespaces {
		o.CreateWidget(namespace, o.Namespace)
	}
}

// CreateWidget creates a Widget of no replicas. In a shared namespace its name must be unique among tests.
func (o *Operator) CreateWidget(namespace, name string) {
	o.t.Helper()
	widget := &widgetv1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	require.NoError(o.t, o.Client.Create(o.t.Context(), widget))
}

// Widgets returns all of the operator's Widgets.
func (o *Operator) Widgets() []widgetv1.Widget {
	o.t.Helper()
	var list widgetv1.WidgetList
	o.Await("a list of Widgets", func() error { return o.Client.List(o.t.Context(), &list) })
	return list.Items
}

func (o *Operator) touch(ctx context.Context, widget *widgetv1.Widget) error {
	patch := fmt.Appendf(nil, `{"spec":{"message":"%d"}}`, time.Now().UnixNano())
	return o.Client.Patch(ctx, widget, client.RawPatch(client.Merge.Type(), patch))
}

// Converge changes every Widget and waits until the operator has reconciled each since. It returns the Widgets.
func (o *Operator) Converge() (widgets []widgetv1.Widget) {
	o.t.Helper()
	want := map[client.ObjectKey]int64{}
	for _, widget := range o.Widgets() {
		o.Await("a change of a Widget", func() error { return o.touch(o.t.Context(), &widget) })
		want[client.ObjectKeyFromObject(&widget)] = widget.Generation
	}
	require.NotEmpty(o.t, want, "there are no Widgets")
	o.Await("every Widget to be reconciled", func() error {
		widgets = o.Widgets()
		var behind []error
		for _, widget := range widgets {
			if key := client.ObjectKeyFromObject(&widget); widget.Status.ObservedGeneration < want[key] {
				behind = append(behind, fmt.Errorf("%s is at generation %d, its status is %+v", key, want[key], widget.Status))
			}
		}
		return errors.Join(behind...)
	})
	return widgets
}

// Owners converges, and returns the pod that reconciled each namespace.
func (o *Operator) Owners() map[string]string {
	o.t.Helper()
	owners := map[string]string{}
	for _, widget := range o.Converge() {
		owners[widget.Namespace] = widget.Status.ReconciledBy
	}
	return owners
}

// Churn changes the Widgets in turn, one per interval, until stop is called or the test ends.
// It carries on through errors, since tests take the apiserver away.
func (o *Operator) Churn(interval time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(o.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		tick := time.Tick(interval)
		var queue widgetv1.WidgetList
		for ; ctx.Err() == nil; <-tick {
			if len(queue.Items) == 0 {
				queue = widgetv1.WidgetList{}
				_ = o.Client.List(ctx, &queue)
			}
			if len(queue.Items) > 0 {
				_ = o.touch(ctx, &queue.Items[0])
				queue.Items = queue.Items[1:]
			}
		}
	})
	stop = func() { cancel(); running.Wait() }
	o.t.Cleanup(stop)
	return stop
}

// WidgetWrites returns the operator's writes to Widgets and their Deployments, from the audit log.
func (o *Operator) WidgetWrites() []audit.Request {
	o.t.Helper()
	return slices.DeleteFunc(o.Writes(o.Namespace, "widgets", "deployments"), func(write audit.Request) bool { return !write.MayStore() })
}

// RequireOneWriter fails the test if audit.Judge finds a breach, or if it had nothing to judge.
func (o *Operator) RequireOneWriter(causes ...time.Time) {
	o.t.Helper()
	writes := o.WidgetWrites()
	require.NotEmpty(o.t, writes, "the audit log shows no write by the operator")
	require.False(o.t, slices.ContainsFunc(writes, func(w audit.Request) bool { return w.Pod == "" }), "the audit log names no pods")
	require.Empty(o.t, audit.Judge(writes, audit.ByNamespace, causes...))
}

// SeenDeleted returns "namespace/name" for each Widget that a pod of the operator took for deleted.
func (o *Operator) SeenDeleted() []string {
	o.t.Helper()
	var events corev1.EventList
	require.NoError(o.t, o.Client.List(o.t.Context(), &events, client.InNamespace(o.Namespace), client.MatchingFields{"reason": "WidgetDeleted"}))
	var widgets []string
	for _, event := range events.Items {
		widgets = append(widgets, event.Message)
	}
	slices.Sort(widgets)
	return slices.Compact(widgets)
}
