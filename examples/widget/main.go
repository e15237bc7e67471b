// Command widget is an ordinary controller-runtime operator: it makes a Deployment for each Widget.
// It knows nothing of the mesh.
package main

import (
	"flag"
	"fmt"
	"os"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	widgetv1 "ctrlmesh.dev/ctrlmesh/examples/widget/api/v1"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "widget:", err)
		os.Exit(1)
	}
}

func run() error {
	var r reconciler
	options := ctrl.Options{Scheme: runtime.NewScheme(), Metrics: metrics.Options{BindAddress: "0"}}
	flag.StringVar(&r.group, "group", widgetv1.Group, "API group of the Widget CRD")
	flag.StringVar(&r.version, "version", "v1", "version to record in each Widget's status")
	flag.StringVar(&r.image, "image", "ctrlmesh.dev/pause:dev", "image of the Widgets' pods")
	flag.StringVar(&r.passEnv, "pass-env", "", "a variable of the operator's own to hand on to those pods, such as HTTP_PROXY")
	flag.DurationVar(&r.callTime, "call-time", 0, "how long each reconcile waits, as if for an outside service")
	flag.IntVar(&r.workers, "workers", 2, "how many Widgets to reconcile at once")
	flag.BoolVar(&options.LeaderElection, "leader-elect", true, "work only while holding the lock")
	flag.StringVar(&options.LeaderElectionID, "lock", "widget-leader", "name of the Lease")
	flag.StringVar(&options.LeaderElectionNamespace, "lock-namespace", "", "namespace of the Lease (default: the pod's)")
	flag.BoolVar(&options.LeaderElectionReleaseOnCancel, "release-lock", false, "give the lock up on exit")
	flag.Parse()
	ctrl.SetLogger(zap.New())

	widgetv1.AddToScheme(options.Scheme, r.group)
	if err := clientgoscheme.AddToScheme(options.Scheme); err != nil {
		return err
	}
	options.Cache.ByObject = map[client.Object]cache.ByObject{
		&appsv1.Deployment{}: {Label: labels.SelectorFromSet(labels.Set{managedByLabel: r.group})},
	}
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	mgr, err := ctrl.NewManager(config, options)
	if err != nil {
		return err
	}
	if err := r.setup(mgr); err != nil {
		return err
	}
	return mgr.Start(ctrl.SetupSignalHandler())
}
