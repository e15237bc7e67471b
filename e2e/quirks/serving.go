package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// serve answers from the cache, as operators' webhooks do: a Database's name may be used in one namespace only.
// Port 9443 has the webhooks and the probes, 9000 is plain HTTP, and 8080 stands for the metrics.
func (o *operator) serve(mgr ctrl.Manager) error {
	namespacesOf := func(ctx context.Context, name string) (namespaces []string) {
		var all unstructured.UnstructuredList
		all.SetGroupVersionKind(o.database().GroupVersionKind())
		if err := o.List(ctx, &all); err != nil {
			panic(err) // The server drops the connection.
		}
		for _, database := range all.Items {
			if database.GetName() == name {
				namespaces = append(namespaces, database.GetNamespace())
			}
		}
		return namespaces
	}
	whoami := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintln(w, os.Getenv("HOSTNAME"), strings.Join(namespacesOf(r.Context(), r.URL.Query().Get("name")), ","))
	})
	server := mgr.GetWebhookServer()
	server.Register("/ready", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		namespacesOf(r.Context(), "")
		fmt.Println("probed")
	}))
	server.Register("/validate", &admission.Webhook{Handler: admission.HandlerFunc(func(ctx context.Context, req admission.Request) admission.Response {
		if used := slices.DeleteFunc(namespacesOf(ctx, req.Name), func(namespace string) bool { return namespace == req.Namespace }); len(used) > 0 {
			return admission.Denied("the name is used in " + used[0])
		}
		return admission.Allowed("")
	})})
	// A Backup's second version says where the Database of its name is.
	server.Register("/convert", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review struct {
			metav1.TypeMeta
			Request struct {
				UID, DesiredAPIVersion string
				Objects                []*unstructured.Unstructured
			}
		}
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			panic(err)
		}
		for _, backup := range review.Request.Objects {
			backup.SetAPIVersion(review.Request.DesiredAPIVersion)
			backup.Object["of"] = strings.Join(namespacesOf(r.Context(), backup.GetName()), ",")
		}
		converted, _ := json.Marshal(review.Request.Objects) // They were JSON.
		_, _ = fmt.Fprintf(w, `{"apiVersion":%q,"kind":%q,"response":{"uid":%q,"result":{"status":"Success"},"convertedObjects":%s}}`,
			review.APIVersion, review.Kind, review.Request.UID, converted)
	}))
	for _, address := range []string{":9000", ":8080"} {
		if err := mgr.Add(&manager.Server{Name: address, Server: &http.Server{Addr: address, Handler: whoami, ReadHeaderTimeout: time.Minute}}); err != nil {
			return err
		}
	}
	return nil
}
