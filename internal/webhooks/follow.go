package webhooks

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/wakeup"
)

// Follow signals each change of a webhook's configuration or Secret, until ctx ends. It asks by name, as RBAC demands.
func Follow(ctx context.Context, api cache.Getter, resource string, key client.ObjectKey, kind runtime.Object, changed wakeup.Signal) {
	send := func(any) { changed.Send() }
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(api, resource, key.Namespace, fields.OneTermEqualSelector(metav1.ObjectNameField, key.Name)),
		ObjectType:    kind,
		Handler:       cache.ResourceEventHandlerFuncs{AddFunc: send, DeleteFunc: send, UpdateFunc: func(_, object any) { send(object) }},
	})
	informer.RunWithContext(ctx)
}
