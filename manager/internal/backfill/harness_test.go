package backfill_test

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/testenv"
	"ctrlmesh.dev/ctrlmesh/manager/internal/backfill"
)

const patience, tick = time.Minute, 50 * time.Millisecond

var env = testenv.New(testenv.WithCRDs())

func TestMain(m *testing.M) { os.Exit(env.Run(m)) }

// fixture is a backfill under a service account of its own. The slot webhooks note their calls and stamp nothing.
type fixture struct {
	*testing.T
	client    client.Client
	namespace string
	role      *rbacv1.ClusterRole
	backfill  *backfill.Backfill
	stop      func()

	calls     sync.Map // "PATH NAME step" of each webhook call, where step is the object's annotation
	announced sync.Map // by config UID, the condition when it was last announced
}

func newFixture(t *testing.T, verbs ...string) *fixture {
	types := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(scheme.AddToScheme, v1alpha1.AddToScheme, apiextensionsv1.AddToScheme)
	require.NoError(t, builder.AddToScheme(types))
	c, err := client.New(env.Config(t), client.Options{Scheme: types})
	require.NoError(t, err)
	f := &fixture{T: t, client: c, namespace: env.Namespace(t)}
	f.role = &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: f.namespace}, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: verbs},
		{APIGroups: []string{"ctrlmesh.dev"}, Resources: []string{"shardingconfigs"}, Verbs: []string{"list", "watch"}},
		{APIGroups: []string{registrationv1.GroupName}, Resources: []string{"mutatingwebhookconfigurations"},
			ResourceNames: []string{"ctrlmesh-slots"}, Verbs: []string{"get", "list", "watch", "update"}},
	}}
	f.create(f.role)
	f.create(&rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: f.namespace},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: f.namespace},
		Subjects:   []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: f.namespace, Name: "manager"}},
	})
	f.create(f.webhooks())
	f.start()
	return f
}

func (f *fixture) webhooks() *registrationv1.MutatingWebhookConfiguration {
	hooks := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		var object metav1.PartialObjectMetadata
		if json.NewDecoder(r.Body).Decode(&review) != nil || json.Unmarshal(review.Request.Object.Raw, &object) != nil {
			return
		}
		f.calls.Store(r.URL.Path+" "+object.Name+" "+object.Annotations["step"], true)
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review)
	}))
	f.Cleanup(hooks.Close)
	configuration := &registrationv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "ctrlmesh-slots"}}
	for _, kind := range []string{"namespace", "name"} {
		configuration.Webhooks = append(configuration.Webhooks, registrationv1.MutatingWebhook{
			Name: kind + "-slot.ctrlmesh.dev", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registrationv1.SideEffectClassNone),
			ClientConfig: registrationv1.WebhookClientConfig{
				URL: new(hooks.URL + "/" + kind), CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: hooks.Certificate().Raw}),
			},
		})
	}
	return configuration
}

func (f *fixture) start() {
	mgr, err := ctrl.NewManager(env.ConfigFor(f, f.namespace, "manager"), ctrl.Options{Scheme: f.client.Scheme(), Metrics: server.Options{BindAddress: "0"}})
	require.NoError(f, err)
	b, err := backfill.Setup(mgr, &apiresources.Cache{Client: env.Clientset(f).Discovery()})
	require.NoError(f, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(f, mgr.Start(ctx)) })
	running.Go(func() {
		for {
			select {
			case e := <-b.Changes():
				f.announced.Store(e.Object.GetUID(), b.Condition(e.Object.(*v1alpha1.ShardingConfig)))
			case <-ctx.Done():
				return
			}
		}
	})
	f.backfill, f.stop = b, func() { cancel(); running.Wait() }
	f.Cleanup(f.stop)
}

func (f *fixture) create(object client.Object) {
	f.Helper()
	require.NoError(f, f.client.Create(f.Context(), object))
	f.Cleanup(func() { assert.NoError(f, client.IgnoreNotFound(f.client.Delete(context.Background(), object))) })
}

func (f *fixture) patch(object client.Object, patch string) {
	f.Helper()
	require.NoError(f, f.client.Patch(f.Context(), object, client.RawPatch("application/merge-patch+json", []byte(patch))))
}

func (f *fixture) configMap(name string, labels map[string]string) *corev1.ConfigMap {
	f.Helper()
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: name, Labels: labels}}
	f.create(object)
	return object
}

func (f *fixture) config(policy v1alpha1.LabelPolicy, resources ...v1alpha1.ShardedResources) *v1alpha1.ShardingConfig {
	f.Helper()
	config := &v1alpha1.ShardingConfig{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, GenerateName: "config-"},
		Spec: v1alpha1.ShardingConfigSpec{
			Selector:       metav1.LabelSelector{MatchLabels: map[string]string{"app": "a"}},
			LeaderElection: v1alpha1.LeaderElection{Type: v1alpha1.LockNone},
			Resources:      resources, Root: v1alpha1.Root{Shards: 3}, LabelPolicy: policy,
		},
	}
	f.create(config)
	return config
}

func core(resources ...string) v1alpha1.ShardedResources {
	return v1alpha1.ShardedResources{APIGroups: []string{""}, Resources: resources}
}

// await returns the condition once it has been announced with that reason.
func (f *fixture) await(config *v1alpha1.ShardingConfig, reason string) (condition metav1.Condition) {
	f.Helper()
	require.EventuallyWithT(f, func(t *assert.CollectT) {
		announced, ok := f.announced.Load(config.UID)
		require.True(t, ok)
		condition = f.backfill.Condition(config)
		require.Equal(t, reason, condition.Reason, condition.Message)
		require.Equal(t, condition, announced)
	}, patience, tick)
	return condition
}

func (f *fixture) labels(object client.Object) map[string]string {
	f.Helper()
	object.SetLabels(nil)
	require.NoError(f, f.client.Get(f.Context(), client.ObjectKeyFromObject(object), object))
	return object.GetLabels()
}

func (f *fixture) awaitLabel(object client.Object, label, text string) {
	f.Helper()
	require.EventuallyWithT(f, func(t *assert.CollectT) {
		require.NoError(t, f.client.Get(f.Context(), client.ObjectKeyFromObject(object), object))
		require.Equal(t, slot(text), object.GetLabels()[label])
	}, patience, tick)
}

func slot(text string) string { return strconv.Itoa(ownership.Slot(text)) }
