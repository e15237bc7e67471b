// Command copier is an operator that cannot be sharded by namespace, for showing what a preview is for. It copies a
// ConfigMap into each namespace that its annotation "copy-to" lists, and deletes the copies whose source it no longer
// sees. It knows nothing of the mesh.
package main

import (
	"context"
	"flag"
	"log"
	"os/signal"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

const (
	copyTo     = "copy-to"
	copiedFrom = "copied-from"
)

func main() {
	selector := flag.String("selector", "copier", "the labels of the ConfigMaps to look at; copies inherit them")
	flag.Parse()
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	config.QPS = -1
	client := kubernetes.NewForConfigOrDie(config)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		all, err := client.CoreV1().ConfigMaps(metav1.NamespaceAll).List(ctx, metav1.ListOptions{LabelSelector: *selector})
		if err != nil {
			log.Print(err)
			return
		}
		reconcile(ctx, client, all.Items)
	}, 2*time.Second)
}

func reconcile(ctx context.Context, client kubernetes.Interface, all []corev1.ConfigMap) {
	seen := map[string]bool{}
	for _, configMap := range all {
		seen[configMap.Namespace+"/"+configMap.Name] = true
	}
	for _, configMap := range all {
		if source := configMap.Annotations[copiedFrom]; source != "" && !seen[source] {
			err := client.CoreV1().ConfigMaps(configMap.Namespace).Delete(ctx, configMap.Name, metav1.DeleteOptions{})
			log.Printf("deleting the copy of %s in %s: %v", source, configMap.Namespace, err)
		}
		for _, namespace := range strings.Fields(configMap.Annotations[copyTo]) {
			if seen[namespace+"/"+configMap.Name] {
				continue
			}
			_, err := client.CoreV1().ConfigMaps(namespace).Create(ctx, &corev1.ConfigMap{Data: configMap.Data, ObjectMeta: metav1.ObjectMeta{
				Name: configMap.Name, Labels: configMap.Labels, Annotations: map[string]string{copiedFrom: configMap.Namespace + "/" + configMap.Name},
			}}, metav1.CreateOptions{})
			log.Printf("copying %s to %s: %v", configMap.Name, namespace, err)
		}
	}
}
