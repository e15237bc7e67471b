// Command loadoperator is the operator that the scale-out benchmarks measure. It knows nothing of the mesh.
//
// Each reconcile waits on a pretended outside call and then writes the object's status. An object with spec.busy is
// queued again at once, for ever. Over HTTP, /stats tells how much it has done, /sync fills a fresh cache and tells
// what that cost, /watch keeps one cache for good and tells what the pod has received so far, and /request and /compare time small calls.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

type operator struct {
	// resources are cached. The first is reconciled.
	resources  []dynamic.NamespaceableResourceInterface
	namespace  string
	call       time.Duration
	started    time.Time
	reconciles atomic.Int64
}

// stats is the answer to each path.
type stats struct {
	Started, Now time.Time
	Reconciles   int64

	Latencies, OtherLatencies []time.Duration

	Objects                 int
	SyncTime                time.Duration
	HeapBytes, NetworkBytes int64
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	o := &operator{started: time.Now()}
	group := flag.String("group", "", "the API group of the resources")
	resources := flag.String("resources", "loads", "what /sync caches, with commas between; the first is reconciled")
	flag.StringVar(&o.namespace, "namespace", "", "the only one to look in")
	workers := flag.Int("workers", 0, "reconciles at a time; with 0 it watches nothing")
	flag.DurationVar(&o.call, "call", 100*time.Millisecond, "how long the outside call takes")
	flag.Parse()

	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	config.QPS = -1
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	for name := range strings.SplitSeq(*resources, ",") {
		o.resources = append(o.resources, client.Resource(schema.GroupVersionResource{Group: *group, Version: "v1", Resource: name}))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if *workers > 0 {
		o.start(ctx, *workers)
	}

	serve("/stats", func(*http.Request) (stats, error) {
		return stats{Started: o.started, Now: time.Now(), Reconciles: o.reconciles.Load()}, nil
	})
	serve("/sync", func(r *http.Request) (sum stats, err error) {
		for _, resource := range o.resources {
			s, err := o.measureSync(r.Context(), resource)
			if err != nil {
				return sum, err
			}
			sum = stats{Objects: sum.Objects + s.Objects, SyncTime: sum.SyncTime + s.SyncTime, HeapBytes: sum.HeapBytes + s.HeapBytes, NetworkBytes: sum.NetworkBytes + s.NetworkBytes}
		}
		return sum, nil
	})
	serve("/request", o.timeRequests)
	serve("/compare", func(r *http.Request) (stats, error) { return compare(r, config) })
	lasting := sync.OnceValue(func() cache.Store {
		store, informer := o.informer(o.resources[0], cache.ResourceEventHandlerFuncs{})
		go informer.RunWithContext(ctx)
		cache.WaitForCacheSync(ctx.Done(), informer.HasSynced)
		return store
	})
	serve("/watch", func(*http.Request) (s stats, err error) {
		s.Objects = len(lasting().ListKeys())
		s.NetworkBytes, err = received()
		return s, err
	})
	failed := make(chan error, 1)
	go func() { failed <- (&http.Server{Addr: ":8080", ReadHeaderTimeout: time.Minute}).ListenAndServe() }()
	select {
	case <-ctx.Done():
		return nil
	case err := <-failed:
		return err
	}
}

func serve(path string, measure func(*http.Request) (stats, error)) {
	http.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
		s, err := measure(r)
		if err == nil {
			err = json.NewEncoder(w).Encode(s)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
}

func (o *operator) informer(resource dynamic.NamespaceableResourceInterface, handler cache.ResourceEventHandler) (cache.Store, cache.Controller) {
	return cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &unstructured.Unstructured{},
		Handler:    handler,
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (kruntime.Object, error) {
				return resource.Namespace(o.namespace).List(ctx, options)
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				return resource.Namespace(o.namespace).Watch(ctx, options)
			},
		},
	})
}

func (o *operator) start(ctx context.Context, workers int) {
	queue := workqueue.NewTyped[string]()
	enqueue := func(object any) { queue.Add(cache.MetaObjectToName(object.(metav1.Object)).String()) }
	store, informer := o.informer(o.resources[0], cache.ResourceEventHandlerFuncs{AddFunc: enqueue, UpdateFunc: func(old, updated any) {
		if old.(metav1.Object).GetGeneration() != updated.(metav1.Object).GetGeneration() {
			enqueue(updated)
		}
	}})
	go informer.RunWithContext(ctx)
	for range workers {
		go func() {
			for ctx.Err() == nil {
				key, _ := queue.Get()
				if object, ok, _ := store.GetByKey(key); ok && o.reconcile(ctx, object.(*unstructured.Unstructured)) {
					queue.Add(key)
				}
				queue.Done(key)
			}
		}()
	}
}

func (o *operator) reconcile(ctx context.Context, object *unstructured.Unstructured) (again bool) {
	time.Sleep(o.call)
	patch := fmt.Appendf(nil, `{"status":{"observedGeneration":%d,"at":%q}}`, object.GetGeneration(), time.Now().Format(time.RFC3339Nano))
	_, err := o.resources[0].Namespace(object.GetNamespace()).Patch(ctx, object.GetName(), types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	if err != nil {
		log.Print(err)
		return true
	}
	o.reconciles.Add(1)
	busy, _, _ := unstructured.NestedBool(object.Object, "spec", "busy")
	return busy
}

func (o *operator) measureSync(ctx context.Context, resource dynamic.NamespaceableResourceInterface) (stats, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	heapBefore := liveHeap()
	receivedBefore, err := received()
	if err != nil {
		return stats{}, err
	}
	start := time.Now()
	store, informer := o.informer(resource, cache.ResourceEventHandlerFuncs{})
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		informer.RunWithContext(ctx)
	}()
	for !informer.HasSynced() && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	s := stats{SyncTime: time.Since(start)}
	receivedAfter, err := received()
	s.NetworkBytes, s.HeapBytes = receivedAfter-receivedBefore, liveHeap()-heapBefore
	s.Objects = len(store.ListKeys())
	stop()
	<-ended
	return s, err
}

// timeRequests makes 50 calls of the given method to the object of the given name.
func (o *operator) timeRequests(r *http.Request) (s stats, err error) {
	objects, name := o.resources[0].Namespace(o.namespace), r.FormValue("name")
	for i := 0; i < 50 && err == nil; i++ {
		start := time.Now()
		if r.FormValue("method") == http.MethodPatch {
			_, err = objects.Patch(r.Context(), name, types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"annotations":{"at":"%d"}}}`, start.UnixNano()), metav1.PatchOptions{})
		} else {
			_, err = objects.Get(r.Context(), name, metav1.GetOptions{})
		}
		s.Latencies = append(s.Latencies, time.Since(start))
	}
	return s, err
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the second also empties the pools
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return int64(memory.HeapAlloc)
}

// received counts the bytes that have entered the pod, so it includes what a sidecar drops.
func received() (int64, error) {
	self, err := procfs.Self()
	if err != nil {
		return 0, err
	}
	devices, err := self.NetDev()
	return int64(devices.Total().RxBytes - devices["lo"].RxBytes), err
}
