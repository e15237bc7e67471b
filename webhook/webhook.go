// Package webhook serves the mesh's admission: injection, slot labels and validation.
package webhook

import (
	"errors"
	"fmt"
	"net/http"

	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"ctrlmesh.dev/ctrlmesh/certs/rotation"
	"ctrlmesh.dev/ctrlmesh/internal/serving"
	"ctrlmesh.dev/ctrlmesh/webhook/internal/inject"
	"ctrlmesh.dev/ctrlmesh/webhook/internal/report"
	"ctrlmesh.dev/ctrlmesh/webhook/internal/stamp"
	"ctrlmesh.dev/ctrlmesh/webhook/internal/validate"
)

// Options configure Setup.
type Options struct {
	Server *Server
	// Namespace is the mesh's own.
	Namespace  string
	ProxyImage string
	// ExternalCertificates leaves the serving certificate to another tool, such as cert-manager.
	ExternalCertificates bool
}

// Setup adds the webhooks, their certificate and a readiness check to a manager that has not started.
func Setup(mgr manager.Manager, options Options) error {
	if options.Server == nil || options.Namespace == "" || options.ProxyImage == "" {
		return errors.New("the webhook needs its server, the mesh's namespace and the proxy's image")
	}
	clientset, err := kubernetes.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return fmt.Errorf("make the webhook's client: %w", err)
	}
	keeper := rotation.NewKeeper(clientset, rotation.Options{Namespace: options.Namespace, External: options.ExternalCertificates}, mgr.GetLogger().WithName("certificate"))
	options.Server.keeper = keeper
	if err := mgr.Add(keeper); err != nil {
		return err
	}

	reader := mgr.GetAPIReader()
	reporter := report.Reporter{Reader: reader, Recorder: mgr.GetEventRecorder("ctrlmesh-webhook")}
	server := mgr.GetWebhookServer() // That call also has the manager start it.
	injector := &inject.Handler{Reader: reader, Reporter: reporter, MeshNamespace: options.Namespace, ProxyImage: options.ProxyImage}
	configs := &validate.ShardingConfigs{Reader: reader, Writer: mgr.GetClient(), Discovery: clientset.Discovery(), Serving: &serving.Finder{API: reader, Cache: reader}}
	for path, handler := range map[string]admission.Handler{
		"/inject":                  injector,
		"/inject-if-led":           admission.HandlerFunc(injector.HandleIfLed),
		"/validate-pacing":         &validate.Pacing{Reader: reader},
		"/stamp-namespace":         stamp.Namespace(),
		"/stamp-name":              stamp.Name(),
		"/advise":                  &validate.Workloads{Reporter: reporter, MeshNamespace: options.Namespace},
		"/validate-shardingconfig": configs,
		"/validate-circuitbreaker": &validate.Traffic{Reader: reader, Discovery: clientset.Discovery()},
		"/validate-faultinjection": &validate.Traffic{Reader: reader, Discovery: clientset.Discovery()},
		"/validate-cachefilter":    &validate.CacheFilters{Reader: reader, Discovery: clientset.Discovery()},
	} {
		server.Register(path, &admission.Webhook{Handler: handler})
	}

	started := server.StartedChecker()
	return mgr.AddReadyzCheck("webhook", func(r *http.Request) error {
		if _, err := keeper.Certificate(); err != nil {
			return err
		}
		return started(r)
	})
}
