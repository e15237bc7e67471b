// Command lostreply is a reconciler that is not idempotent, for showing what a lost reply does to one. It issues an
// invoice for each order; both are ConfigMaps. With --fixed it is idempotent. It knows nothing of the mesh.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

func main() {
	fixed := flag.Bool("fixed", false, "name each invoice after its order, so that a retry makes no second one")
	flag.Parse()
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	config.QPS = -1
	store := typedcorev1.NewForConfigOrDie(config).ConfigMaps(os.Getenv("POD_NAMESPACE"))
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		orders, err := store.List(ctx, metav1.ListOptions{LabelSelector: "order=open"})
		if err != nil {
			log.Print("cannot list orders: ", err)
			return
		}
		for i := range orders.Items {
			if err := reconcile(ctx, store, &orders.Items[i], *fixed); err != nil {
				log.Printf("will retry %s: %v", orders.Items[i].Name, err)
			}
		}
	}, time.Second)
}

func reconcile(ctx context.Context, store typedcorev1.ConfigMapInterface, order *corev1.ConfigMap, fixed bool) error {
	invoice := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"invoice-for": order.Name}}}
	if fixed {
		invoice.Name = "invoice-" + order.Name
	} else {
		invoice.GenerateName = "invoice-" // The bug: an error does not mean that nothing was created.
	}
	if _, err := store.Create(ctx, invoice, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	order.Labels["order"] = "invoiced"
	_, err := store.Update(ctx, order, metav1.UpdateOptions{})
	return err
}
