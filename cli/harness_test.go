package cli_test

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/testenv"
)

const patience, tick = time.Minute, 20 * time.Millisecond

// No manager runs here: tests write the status that it would. They take turns, since one removes the CRDs for a while.
var env = testenv.New(testenv.WithCRDs())

func TestMain(m *testing.M) { os.Exit(env.Run(m)) }

type fixture struct {
	*testing.T
	client                client.Client
	kubeconfig, namespace string
}

func newFixture(t *testing.T) *fixture {
	known, builder := runtime.NewScheme(), runtime.NewSchemeBuilder(scheme.AddToScheme, v1alpha1.AddToScheme)
	require.NoError(t, builder.AddToScheme(known))
	c, err := client.New(env.Config(t), client.Options{Scheme: known})
	require.NoError(t, err)
	return &fixture{T: t, client: c, kubeconfig: env.Kubeconfig(t), namespace: env.Namespace(t)}
}

type result struct {
	code        int
	out, errOut string
}

func execute(ctx context.Context, args ...string) result {
	var out, errOut bytes.Buffer
	code := cli.Run(ctx, args, genericiooptions.IOStreams{Out: &out, ErrOut: &errOut})
	return result{code, out.String(), errOut.String()}
}

// global runs a command with no namespace.
func (f *fixture) global(args ...string) result {
	return execute(f.Context(), append([]string{"ctrlmesh", "--kubeconfig", f.kubeconfig}, args...)...)
}

func (f *fixture) run(args ...string) result { return f.global(append(args, "-n", f.namespace)...) }

func (f *fixture) background(args ...string) <-chan result {
	done := make(chan result, 1)
	go func() { done <- f.run(args...) }()
	return done
}

// ok returns the output of a command that must have succeeded, with its columns closed up.
func (f *fixture) ok(r result) string {
	f.Helper()
	require.Zero(f, r.code, r.errOut)
	return squeeze(r.out)
}

func squeeze(text string) string { return strings.Join(strings.Fields(text), " ") }

func (f *fixture) fails(r result, message string) {
	f.Helper()
	assert.Equal(f, 1, r.code, r.out)
	assert.Contains(f, r.errOut, message)
}

func decode[T any](f *fixture, r result) (value T) {
	f.Helper()
	f.ok(r)
	require.NoError(f, json.Unmarshal([]byte(r.out), &value))
	return value
}

func (f *fixture) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: f.namespace, Name: name}
}

func (f *fixture) create(objects ...client.Object) {
	f.Helper()
	for _, object := range objects {
		require.NoError(f, f.client.Create(f.Context(), object))
		f.Cleanup(func() { _ = f.client.Delete(context.Background(), object) }) // the test may have deleted it, or its CRD
	}
}

func read[T any, P interface {
	*T
	client.Object
}](f *fixture, object P) P {
	f.Helper()
	fresh := P(new(T))
	require.NoError(f, f.client.Get(f.Context(), client.ObjectKeyFromObject(object), fresh))
	return fresh
}

func (f *fixture) patch(object client.Object, patch string) {
	f.Helper()
	require.NoError(f, f.client.Patch(f.Context(), object, client.RawPatch(types.MergePatchType, []byte(patch))))
}

func (f *fixture) setStatus(object client.Object, status string) {
	f.Helper()
	require.NoError(f, f.client.Status().Patch(f.Context(), object, client.RawPatch(types.MergePatchType, []byte(`{"status":`+status+`}`))))
}

func app(name string) metav1.LabelSelector {
	return metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}
}

func (f *fixture) config(name string) *v1alpha1.ShardingConfig {
	return &v1alpha1.ShardingConfig{ObjectMeta: f.meta(name), Spec: v1alpha1.ShardingConfigSpec{
		Selector:       app(name),
		LeaderElection: v1alpha1.LeaderElection{Type: v1alpha1.LockLease, Name: name},
		Resources:      []v1alpha1.ShardedResources{{APIGroups: []string{""}, Resources: []string{"configmaps"}}},
		Root:           v1alpha1.Root{Shards: 2},
	}}
}

func (f *fixture) breaker(name string) *v1alpha1.CircuitBreaker {
	return &v1alpha1.CircuitBreaker{ObjectMeta: f.meta(name), Spec: v1alpha1.CircuitBreakerSpec{
		Selector: app(name), Rules: []v1alpha1.BreakerRule{{Name: "all", Action: v1alpha1.ActionDeny}},
	}}
}

func template(name string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: app(name).MatchLabels},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "operator", Image: "operator"}}},
	}
}

func (f *fixture) deployment(name string) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: f.meta(name), Spec: appsv1.DeploymentSpec{Selector: new(app(name)), Template: template(name)}}
}

func (f *fixture) meshedPod(name, operator, shard string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: f.meta(name), Spec: template(operator).Spec}
	pod.Labels = map[string]string{"app": operator, podspec.MeshedLabel: "true", podspec.ShardLabel: shard}
	return pod
}
