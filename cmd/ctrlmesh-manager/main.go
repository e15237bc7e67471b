// Command ctrlmesh-manager runs the mesh's manager and its webhook.
package main

import (
	"flag"
	"fmt"
	"os"

	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/version"
	"ctrlmesh.dev/ctrlmesh/manager"
	"ctrlmesh.dev/ctrlmesh/webhook"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "ctrlmesh-manager:", err)
		os.Exit(1)
	}
}

func run() error {
	admission := webhook.Options{Server: webhook.NewServer(9443)}
	flag.StringVar(&admission.Namespace, "namespace", "ctrlmesh-system", "the namespace that the mesh is installed in")
	flag.StringVar(&admission.ProxyImage, "proxy-image", "", "the image to inject (required)")
	flag.BoolVar(&admission.ExternalCertificates, "external-certificates", false, "leave the webhook's certificate to another tool, such as cert-manager")
	var settings manager.Settings
	flag.StringVar(&settings.Prometheus.URL, "prometheus-url", "", "the Prometheus that answers the checks of rollouts")
	flag.StringVar(&settings.Prometheus.TokenFile, "prometheus-token-file", "", "a file with a bearer token for it")
	flag.StringVar(&settings.Prometheus.CAFile, "prometheus-ca-file", "", "a file with the CA of its certificate")
	var logging zap.Options
	logging.BindFlags(flag.CommandLine)
	flag.Parse()
	settings.Namespace = admission.Namespace
	ctrl.SetLogger(zap.New(zap.UseFlagOptions(&logging)))
	klog.SetLogger(ctrl.Log)
	ctrl.Log.Info("Starting", "version", version.String())

	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	mgr, err := manager.New(config, ctrl.Options{
		LeaderElection: true, LeaderElectionID: ledger.ManagerLockName, LeaderElectionNamespace: admission.Namespace, LeaderElectionReleaseOnCancel: true,
		WebhookServer: admission.Server, HealthProbeBindAddress: ":8081", Metrics: metricsserver.Options{BindAddress: ":8080"},
	}, settings)
	if err != nil {
		return err
	}
	if err := webhook.Setup(mgr, admission); err != nil {
		return err
	}
	if err := mgr.AddHealthzCheck("alive", healthz.Ping); err != nil {
		return err
	}
	return mgr.Start(ctrl.SetupSignalHandler())
}
