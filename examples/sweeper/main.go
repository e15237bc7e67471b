// Command sweeper is an operator with a dangerous bug, for showing what a circuit breaker is for. It removes the pods
// whose label "owner" names nobody in the ConfigMap "owners". It knows nothing of the mesh.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

const ownerLabel = "owner"

func main() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	config.QPS = -1
	client, namespace := kubernetes.NewForConfigOrDie(config), os.Getenv("POD_NAMESPACE")
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			Client:     client.CoordinationV1(),
			LeaseMeta:  metav1.ObjectMeta{Namespace: namespace, Name: "sweeper-leader"},
			LockConfig: resourcelock.ResourceLockConfig{Identity: os.Getenv("POD_NAME")},
		},
		LeaseDuration: 30 * time.Second, RenewDeadline: 20 * time.Second, RetryPeriod: 2 * time.Second,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(ctx context.Context) {
				wait.UntilWithContext(ctx, func(ctx context.Context) { sweep(ctx, client.CoreV1(), namespace) }, 2*time.Second)
			},
			OnStoppedLeading: func() { log.Print("no longer leading") },
		},
	})
}

func sweep(ctx context.Context, core typedcorev1.CoreV1Interface, namespace string) {
	owners, err := core.ConfigMaps(namespace).Get(ctx, "owners", metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		owners = &corev1.ConfigMap{} // The bug: with the list missing, every pod looks like an orphan.
	} else if err != nil {
		log.Print("cannot read the owners: ", err)
		return
	}
	pods, err := core.Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: ownerLabel})
	if err != nil {
		log.Print("cannot list pods: ", err)
		return
	}
	var orphans, removed int
	failures := map[string]error{}
	for i := range pods.Items {
		pod := &pods.Items[i]
		if _, known := owners.Data[pod.Labels[ownerLabel]]; known || pod.DeletionTimestamp != nil {
			continue
		}
		if way, err := remove(ctx, core.Pods(namespace), pod, orphans); err != nil {
			failures[way] = err
		} else {
			removed++
		}
		orphans++
	}
	for way, err := range failures {
		log.Printf("%s failed: %v", way, err)
	}
	log.Printf("%d owners; removed %d of %d orphans", len(owners.Data), removed, orphans)
}

// remove takes each of the three ways in turn, to show that a breaker covers them all.
func remove(ctx context.Context, pods typedcorev1.PodInterface, pod *corev1.Pod, turn int) (way string, err error) {
	switch turn % 3 {
	case 0:
		return "delete", pods.Delete(ctx, pod.Name, metav1.DeleteOptions{})
	case 1:
		return "eviction", pods.EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}})
	}
	return "deletecollection", pods.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: ownerLabel + "=" + pod.Labels[ownerLabel]})
}
