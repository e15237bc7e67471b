//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/proxy"
)

// fleet stands in for the kubelet, for pods that no scheduler takes. Each pod's sidecar is the real code, run in this
// process, and its operator is client-go's leader election.
type fleet struct {
	*loadBench
	token string
	// stops has, by a pod's UID, what ends it.
	stops   map[types.UID]context.CancelFunc
	running sync.WaitGroup
	// meters stand between the first few sidecars and the apiserver.
	meters []*meter
}

const meteredPods = 10

func (l *loadBench) startFleet() *fleet {
	token, err := l.Clientset.CoreV1().ServiceAccounts(l.namespace).CreateToken(l.b.Context(), "default", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(l.b, err)
	f := &fleet{loadBench: l, token: token.Status.Token, stops: map[types.UID]context.CancelFunc{}}
	for range meteredPods {
		f.meters = append(f.meters, f.newMeter())
	}
	factory := informers.NewSharedInformerFactoryWithOptions(l.Clientset, 0, informers.WithNamespace(l.namespace))
	_, err = factory.Core().V1().Pods().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(pod any) { f.start(pod.(*corev1.Pod)) },
		UpdateFunc: func(_, pod any) { f.updateReady(pod.(*corev1.Pod)) },
		DeleteFunc: func(pod any) { f.stops[pod.(*corev1.Pod).UID]() },
	})
	require.NoError(l.b, err)
	factory.Start(l.b.Context().Done())
	l.b.Cleanup(func() {
		factory.Shutdown()
		f.running.Wait()
	})
	return f
}

func (f *fleet) start(pod *corev1.Pod) {
	address, ca := f.Config.Host, f.Config.CAData
	if n := len(f.stops); n < meteredPods {
		address, ca = f.meters[n].URL, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: f.meters[n].Certificate().Raw})
	}
	ctx, stop := context.WithCancel(f.b.Context())
	f.stops[pod.UID] = stop
	root := f.b.TempDir()
	f.running.Go(func() {
		if err := f.run(ctx, pod, root, strings.TrimPrefix(address, "https://"), ca); ctx.Err() == nil {
			assert.NoError(f.b, client.IgnoreNotFound(err), pod.Name)
		}
	})
}

func (f *fleet) run(ctx context.Context, pod *corev1.Pod, root, apiserver string, ca []byte) error {
	account := filepath.Join(root, podspec.ServiceAccountDir)
	if err := cmp.Or(os.MkdirAll(account, 0o700), os.MkdirAll(filepath.Join(root, podspec.KeyDir), 0o700),
		os.WriteFile(account+"/token", []byte(f.token), 0o600), os.WriteFile(account+"/ca.crt", ca, 0o600)); err != nil {
		return err
	}
	opts, err := proxy.PodOptions(podspec.Runtime{
		PodName: pod.Name, PodNamespace: pod.Namespace, PodUID: string(pod.UID), APIServer: apiserver, ServerNames: []string{"127.0.0.1"},
	}, root)
	if err != nil {
		return err
	}
	opts.AdminAddr, opts.LocalAddr = "127.0.0.1:0", "127.0.0.1:0"
	sidecar, err := proxy.Listen(opts)
	if err != nil {
		return err
	}
	f.running.Go(func() { assert.NoError(f.b, sidecar.Run(ctx)) })
	if err := proxy.AwaitStartup(ctx, sidecar.AdminAddr()); err != nil {
		return err
	}
	if err := f.patchStatus(ctx, pod, `"phase":"Running","conditions":[{"type":"ContainersReady","status":"True"}],`+
		`"containerStatuses":[{"name":"operator","ready":true,"state":{"running":{}}}]`); err != nil {
		return err
	}
	leases, err := coordinationclient.NewForConfig(&rest.Config{
		Host: "https://" + sidecar.APIAddr(), BearerToken: f.token, TLSClientConfig: rest.TLSClientConfig{CAFile: filepath.Join(opts.Trust.Dir, "ca.crt")},
	})
	for err == nil && ctx.Err() == nil {
		// At the usual 2 s, the standbys' polling alone would fill a small machine.
		leaderelection.RunOrDie(logr.NewContext(ctx, logr.Discard()), leaderelection.LeaderElectionConfig{
			LeaseDuration: time.Minute, RenewDeadline: 40 * time.Second, RetryPeriod: 5 * time.Second,
			Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() {}},
			Lock: &resourcelock.LeaseLock{
				LeaseMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: "leader"}, Client: leases, LockConfig: resourcelock.ResourceLockConfig{Identity: pod.Name},
			},
		})
	}
	return err
}

func (f *fleet) updateReady(pod *corev1.Pod) {
	if ready := meshpod.Is(pod, corev1.ContainersReady) && meshpod.Is(pod, podspec.ReadinessGate); ready != meshpod.Is(pod, corev1.PodReady) {
		err := f.patchStatus(f.b.Context(), pod, fmt.Sprintf(`"conditions":[{"type":"Ready","status":%q}]`, map[bool]string{true: "True", false: "False"}[ready]))
		assert.True(f.b, client.IgnoreNotFound(err) == nil || f.b.Context().Err() != nil, err)
	}
}

func (f *fleet) patchStatus(ctx context.Context, pod *corev1.Pod, fields string) error {
	_, err := f.Clientset.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, []byte(`{"status":{`+fields+`}}`), metav1.PatchOptions{}, "status")
	return err
}

// meter counts a sidecar's own requests, and the bytes of their answers.
type meter struct {
	*httptest.Server
	requests, bytes atomic.Int64
}

func (f *fleet) newMeter() *meter {
	target, err := url.Parse(f.Config.Host)
	require.NoError(f.b, err)
	m, forward := &meter{}, httputil.NewSingleHostReverseProxy(target)
	forward.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(f.Config))
	require.NoError(f.b, err)
	forward.ErrorLog = log.New(io.Discard, "", 0) // Connections are cut on purpose.
	m.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.UserAgent(), "ctrlmesh-proxy") {
			m.requests.Add(1)
			w = meteredWriter{w, &m.bytes}
		}
		forward.ServeHTTP(w, r)
	}))
	m.Config.ErrorLog = forward.ErrorLog
	m.StartTLS()
	f.b.Cleanup(m.Close)
	return m
}

type meteredWriter struct {
	http.ResponseWriter
	bytes *atomic.Int64
}

func (w meteredWriter) Write(b []byte) (int, error) {
	w.bytes.Add(int64(len(b)))
	return w.ResponseWriter.Write(b)
}

func (w meteredWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
