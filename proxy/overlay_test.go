package proxy_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	applyv1 "k8s.io/client-go/applyconfigurations/core/v1"
	applymetav1 "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
)

// step is a request, with a path below the namespace.
type step struct{ method, path, contentType, body string }

func overlaySteps() []step {
	const set, merge, strategic, apply = "/statefulsets/", "application/merge-patch+json", "application/strategic-merge-patch+json", "application/apply-patch+yaml"
	whole := func(name, image string) string {
		return fmt.Sprintf(`{"apiVersion":"apps/v1","kind":"StatefulSet","metadata":{"name":%q},"spec":{"selector":{"matchLabels":{"a":"b"}},
			"template":{"metadata":{"labels":{"a":"b"}},"spec":{"containers":[{"name":"c","image":%q}]}}}}`, name, image)
	}
	containers := func(text string) string { return `{"spec":{"template":{"spec":{"containers":[` + text + `]}}}}` }
	var steps []step
	for _, name := range []string{"stored", "new"} {
		steps = append(steps,
			step{"POST", "/statefulsets", "application/json", whole(name, "one")},
			step{"PUT", set + name, "application/json", whole(name, "two")},
			step{"PATCH", set + name, merge, `{"metadata":{"labels":{"tier":"gold"}}}`},
			step{"PATCH", set + name, merge, `{"metadata":{"labels":{"tier":null}},"spec":{"replicas":3}}`},
			step{"PATCH", set + name, merge, `{"metadata":{"finalizers":["example.com/a"]}}`},
			step{"PATCH", set + name, merge, `{"metadata":{"finalizers":null}}`},
			step{"PATCH", set + name + "/status", merge, `{"status":{"replicas":2}}`},
			step{"PATCH", set + name, "application/json-patch+json", `[{"op":"add","path":"/spec/minReadySeconds","value":5}]`},
			step{"PATCH", set + name, strategic, containers(`{"name":"c","env":[{"name":"A","value":"1"}]}`)},
			step{"PATCH", set + name, strategic, containers(`{"name":"c","resources":{"limits":{"cpu":"1000m"}}}`)},
			step{"PATCH", set + name, strategic, containers(`{"name":"c","env":[{"name":"A","$patch":"delete"}]}`)},
			step{"PATCH", set + name + "?fieldManager=m&force=true", apply, `{"apiVersion":"apps/v1","kind":"StatefulSet","metadata":{"name":"` + name + `","annotations":{"by":"m"}}}`},
			step{"DELETE", set + name, "application/json", ""},
		)
	}
	return append(steps, step{"POST", "/statefulsets", "application/json", whole("stored", "first")})
}

// The same requests go to a copy in one namespace and to the apiserver in another. An informer behind the copy must end up
// with what the apiserver has, and each request must get the same status.
func TestACopySeesWhatItsWritesWouldHaveMade(t *testing.T) {
	t.Parallel()
	steps := overlaySteps()
	comparable := func(sets []appsv1.StatefulSet) (all []string) {
		for _, set := range sets {
			meta := set.ObjectMeta
			set.TypeMeta, set.ObjectMeta = metav1.TypeMeta{}, metav1.ObjectMeta{Name: meta.Name, Labels: meta.Labels, Annotations: meta.Annotations, Finalizers: meta.Finalizers}
			text, err := json.Marshal(set)
			require.NoError(t, err)
			all = append(all, fmt.Sprint(meta.DeletionTimestamp != nil, meta.Generation, string(text)))
		}
		slices.Sort(all)
		return all
	}
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 0))
		copied, real := newMesh(t), newMesh(t)
		send := func(m *mesh, p *pod, s step) (int, string) {
			return p.do(s.method, "/apis/apps/v1/namespaces/"+m.ns+s.path, s.body, "Content-Type", s.contentType)
		}
		live, inCopy := real.startPod(ledger.Pod{}), copied.startCopy(preview.Spec{})
		send(real, live, steps[len(steps)-1])
		send(copied, copied.startPod(ledger.Pod{}), steps[len(steps)-1])
		factory := informers.NewSharedInformerFactoryWithOptions(inCopy.client, 0, informers.WithNamespace(copied.ns))
		lister := factory.Apps().V1().StatefulSets().Lister()
		factory.Start(t.Context().Done())
		var story string
		for range 25 {
			s := steps[random.IntN(len(steps))]
			want, _ := send(real, live, s)
			got, text := send(copied, inCopy, s)
			story += fmt.Sprintln(s.method, s.path, s.body, want)
			require.Equal(t, want, got, "seed %d: %s\n%s", seed, text, story)
			stored, err := real.admin.AppsV1().StatefulSets(real.ns).List(t.Context(), metav1.ListOptions{})
			require.NoError(t, err)
			require.EventuallyWithT(t, func(t *assert.CollectT) {
				cached, _ := lister.List(labels.Everything())
				var seen []appsv1.StatefulSet
				for _, set := range cached {
					seen = append(seen, *set)
				}
				assert.Equal(t, comparable(stored.Items), comparable(seen))
			}, 10*time.Second, time.Millisecond, "seed %d:\n%s", seed, story)
		}
	}
}

func TestARebuildHidesOnlyTheOperatorsOwnWork(t *testing.T) {
	t.Parallel()
	m, ctx := newMesh(t), t.Context()
	secrets := m.admin.CoreV1().Secrets(m.ns)
	apply := func(manager string, secret *applyv1.SecretApplyConfiguration) {
		_, err := secrets.Apply(ctx, secret, metav1.ApplyOptions{FieldManager: manager})
		require.NoError(t, err)
	}
	data := func(name, key string) *applyv1.SecretApplyConfiguration {
		return applyv1.Secret(name, m.ns).WithData(map[string][]byte{key: []byte("value")})
	}
	apply("op", data("made", "a"))
	apply("person", data("users", "a"))
	apply("person", data("filled", "a").WithFinalizers("example.com/person"))
	apply("op-filler", data("filled", "b").WithFinalizers("example.com/op"))
	apply("other", data("child", "a").WithOwnerReferences(applymetav1.OwnerReference().WithAPIVersion("example.com/v1").WithKind("Thing").WithName("t").WithUID("1")))
	p := m.startCopy(preview.Spec{}, preview.Setup{Rebuild: &preview.Rebuild{Managers: []string{"op"}, OwnerKinds: []string{"Thing.example.com"}}})

	list, err := p.client.CoreV1().Secrets(m.ns).List(ctx, metav1.ListOptions{})
	require.NoError(t, err)
	var seen []string
	for _, secret := range list.Items {
		seen = append(seen, fmt.Sprint(secret.Name, slices.Collect(maps.Keys(secret.Data)), secret.Finalizers))
	}
	require.Equal(t, []string{"filled[a] [example.com/person]", "users[a] []"}, seen)

	made, err := p.clientFor(runtime.ContentTypeProtobuf).CoreV1().Secrets(m.ns).Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "made"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	require.Equal(t, []string{"made", "Opaque"}, []string{made.Name, string(made.Type)})
	require.Equal(t, preview.Create, p.report().Findings[0].Action)
}

func TestTheOverlayIsBounded(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startCopy(preview.Spec{})
	for i := range 52 {
		if i == 45 || i == 51 {
			require.Equal(t, i == 51, p.report().Overflow, "after %d MiB", i)
		}
		code, text := p.do("POST", "/api/v1/namespaces/"+m.ns+"/configmaps", fmt.Sprintf(`{"metadata":{"name":"c%d"},"data":{"a":"%s"}}`, i, strings.Repeat("x", 1<<20-1000)))
		require.Equal(t, http.StatusCreated, code, "%.200s", text)
	}
}

func TestACopyMayReferToWhatOnlyItHasMade(t *testing.T) {
	t.Parallel()
	m, ctx := newMesh(t), t.Context()
	p := m.startCopy(preview.Spec{})
	_, err := m.admin.RbacV1().ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: m.ns}, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{rbacv1.GroupName}, Resources: []string{"roles", "rolebindings"}, Verbs: []string{"create", "get"}},
	}}, metav1.CreateOptions{})
	require.NoError(t, err)
	binding := func(name, kind, role string) *rbacv1.RoleBinding {
		return &rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: name}, RoleRef: rbacv1.RoleRef{Kind: kind, Name: role}, Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Name: "modest"}},
		}
	}
	_, err = m.admin.RbacV1().RoleBindings(m.ns).Create(ctx, binding("modest", "ClusterRole", m.ns), metav1.CreateOptions{})
	require.NoError(t, err)
	p.config.BearerToken = env.Token(t, m.ns, "modest") // An account that may not bind everything has its Role looked up.
	for name, format := range map[string]string{"a": protobuf, "b": "application/json"} {
		rbac := p.clientFor(format).RbacV1()
		await(t, "the permission", func() bool {
			_, err := rbac.Roles(m.ns).Create(ctx, &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: "role-" + name}}, metav1.CreateOptions{})
			return err == nil
		})
		_, err = rbac.RoleBindings(m.ns).Create(ctx, binding(name, "Role", "role-"+name), metav1.CreateOptions{})
		require.NoError(t, err)
		_, err = rbac.RoleBindings(m.ns).Create(ctx, binding(name+"-astray", "Role", "none"), metav1.CreateOptions{})
		require.Error(t, err)
	}
	actions := map[string]preview.Action{}
	for _, f := range p.report().Findings {
		actions[f.Name] = f.Action
	}
	require.Subset(t, actions, map[string]preview.Action{"a": preview.Create, "b": preview.Create, "a-astray": preview.Fail, "b-astray": preview.Fail})
}

func TestAWriteIsJudgedByTheStoredObjectAndNotByTheListedOne(t *testing.T) {
	t.Parallel()
	m, ctx := newMesh(t), t.Context()
	resource := m.defineThings()
	stored := dynamic.NewForConfigOrDie(env.Config(t)).Resource(resource).Namespace(m.ns)
	for _, name := range []string{"same", "edited", "deleted"} {
		thing := &unstructured.Unstructured{}
		require.NoError(t, thing.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion":%q,"kind":"Thing","metadata":{"name":%q},"size":1}`, resource.GroupVersion(), name)))
		await(t, "the CRD to be served", func() bool {
			_, err := stored.Create(ctx, thing, metav1.CreateOptions{})
			return err == nil
		})
	}
	p := m.startCopy(preview.Spec{})
	things := dynamic.NewForConfigOrDie(p.config).Resource(resource).Namespace(m.ns)
	_, err := things.List(ctx, metav1.ListOptions{})
	require.NoError(t, err)
	resize := func(client dynamic.ResourceInterface, name string, size int) error {
		_, err := client.Patch(ctx, name, types.MergePatchType, fmt.Appendf(nil, `{"size":%d}`, size), metav1.PatchOptions{})
		return err
	}
	require.NoError(t, errors.Join(resize(stored, "edited", 2), stored.Delete(ctx, "deleted", metav1.DeleteOptions{})))

	require.NoError(t, errors.Join(resize(things, "same", 3), resize(things, "edited", 3)))
	require.True(t, apierrors.IsNotFound(resize(things, "deleted", 3)))
	var found []string
	for _, f := range p.report().Findings {
		found = append(found, fmt.Sprintf("%s %s: %s to %s", f.Action, f.Name, f.Fields[0].Old, f.Fields[0].New))
	}
	require.ElementsMatch(t, []string{"Change same: 1 to 3", "Change edited: 2 to 3"}, found)
}

func TestARebuildReportsChangesInItsSampleAndDeletesEverywhere(t *testing.T) {
	t.Parallel()
	m, ctx := newMesh(t), t.Context()
	inside, outside := env.Namespace(t), env.Namespace(t)
	p := m.startCopy(preview.Spec{}, preview.Setup{Rebuild: &preview.Rebuild{Namespaces: []string{inside}}})
	for _, namespace := range []string{inside, outside, m.ns} {
		_, err := m.admin.CoreV1().Secrets(namespace).Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{})
		require.NoError(t, err)
		_, err = p.client.CoreV1().Secrets(namespace).Patch(ctx, "a", types.MergePatchType, []byte(`{"metadata":{"labels":{"b":"c"}}}`), metav1.PatchOptions{})
		require.NoError(t, err)
	}
	found := func() (all []string) {
		for _, f := range p.report().Findings {
			all = append(all, string(f.Action)+" "+f.Namespace)
		}
		return all
	}
	require.ElementsMatch(t, []string{"Change " + inside, "Change " + m.ns}, found())
	require.NoError(t, p.client.CoreV1().Secrets(outside).Delete(ctx, "a", metav1.DeleteOptions{}))
	require.Contains(t, found(), "Delete "+outside)
}

func TestOnlyACopyThatIsToldToTrustsStatuses(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	path := "/api/v1/namespaces/" + m.ns + "/resourcequotas"
	_, err := m.admin.CoreV1().ResourceQuotas(m.ns).Create(t.Context(), &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "q"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	for _, c := range []struct {
		trust    bool
		accepted int
		code     int
	}{{false, 200, http.StatusUnprocessableEntity}, {true, 199, http.StatusUnprocessableEntity}, {true, 200, http.StatusOK}} {
		p := m.startCopy(preview.Spec{TrustStatus: c.trust})
		use := func(pods string) int {
			code, _ := p.do(http.MethodPatch, path+"/q/status", `{"status":{"used":{"pods":"`+pods+`"}}}`, "Content-Type", string(types.MergePatchType))
			return code
		}
		for range c.accepted {
			require.Equal(t, http.StatusOK, use("1"))
		}
		require.Equal(t, c.code, use("-1"), "%+v", c)
	}
}
