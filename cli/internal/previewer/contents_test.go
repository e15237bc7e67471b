package previewer

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/yaml"

	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/internal/testenv"
)

var env = testenv.New()

func TestMain(m *testing.M) { os.Exit(env.Run(m)) }

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, time.Minute, 50*time.Millisecond)
}

// doomed is a namespace with a Secret, and a ConfigMap and a ServiceAccount that the Secret owns.
type doomed struct {
	*Previewer
	t *testing.T
}

func newDoomed(t *testing.T) doomed {
	d := doomed{&Previewer{Session: &session.Session{Namespace: env.Namespace(t)}}, t}
	d.connect(env.Config(t))
	owner := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: d.Namespace, Name: "owner"}}
	require.NoError(t, d.Create(t.Context(), owner))
	child := metav1.ObjectMeta{Namespace: d.Namespace, Name: "child", OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Secret", Name: owner.Name, UID: owner.UID}}}
	require.NoError(t, d.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: child}))
	require.NoError(t, d.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: child}))
	return d
}

func (d doomed) connect(config *rest.Config) {
	var err error
	d.Client, err = client.New(config, client.Options{})
	require.NoError(d.t, err)
	d.Resources, err = apiresources.Discover(env.Clientset(d.t).Discovery(), nil)
	require.NoError(d.t, err)
}

// deleting returns the result of the user's deletes, for an operator that watches Apples, ConfigMaps, Namespaces, Secrets and ServiceAccounts.
func (d doomed) deleting(objects ...preview.Object) *Result {
	result, change := &Result{}, &Change{}
	for _, object := range objects {
		result.add(Finding{Finding: preview.Finding{Action: preview.Delete, Object: object}})
		change.Edits = append(change.Edits, preview.Edit{Object: object})
	}
	control := &Copy{}
	control.Objects = map[string]map[string]int{"apples.example.com": nil, "configmaps": nil, "namespaces": nil, "secrets": nil, "serviceaccounts": nil}
	d.addContents(d.t.Context(), change, control, result)
	result.finish(d.Resources)
	return result
}

func (d doomed) namespace() preview.Object {
	return preview.Object{Resource: namespaceResource, Name: d.Namespace}
}

func (d doomed) owner() preview.Object {
	return preview.Object{Resource: "secrets", Namespace: d.Namespace, Name: "owner"}
}

func TestAKindThatGoesDuringAPreviewHasNoObjects(t *testing.T) {
	d := newDoomed(t)
	var definition unstructured.Unstructured
	require.NoError(t, yaml.Unmarshal([]byte(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: apples.example.com},
spec: {group: example.com, scope: Namespaced, names: {kind: Apple, plural: apples}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`), &definition.Object))
	require.NoError(t, d.Create(t.Context(), &definition))
	eventually(t, func(c *assert.CollectT) {
		d.connect(env.Config(t))
		assert.Contains(c, d.Resources.Groups(), "example.com")
	})
	require.NoError(t, d.Delete(t.Context(), &definition))
	apple, err := d.Resources.Find("apple")
	require.NoError(t, err)
	eventually(t, func(c *assert.CollectT) {
		_, err := d.ListMetadata(t.Context(), apiresources.KindOf(apple))
		assert.True(c, err != nil && session.Absent(err), err)
	})

	require.Equal(t, "Restarts nothing; deletes 1 Namespace, and 3 objects in them.", d.deleting(d.namespace()).Summary)
	require.Equal(t, "Restarts nothing; deletes 1 ConfigMap, 1 Secret, 1 ServiceAccount.", d.deleting(d.owner()).Summary)
}

func TestWhatGoesWithAClusterScopedOwner(t *testing.T) {
	d, whole := newDoomed(t), newDoomed(t)
	newDoomed(t) // Its objects have the same names, and stay.
	owner := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: d.Namespace}}
	require.NoError(t, d.Create(t.Context(), owner))
	for _, child := range []client.Object{
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: d.Namespace, Name: "owner"}}, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: whole.Namespace}},
	} {
		require.NoError(t, d.Get(t.Context(), client.ObjectKeyFromObject(child), child))
		require.NoError(t, controllerutil.SetOwnerReference(owner, child, d.Scheme()))
		require.NoError(t, d.Update(t.Context(), child))
	}
	require.Equal(t, "Restarts nothing; deletes 1 ClusterRole, 1 ConfigMap, 1 Namespace, 1 Secret, 1 ServiceAccount, and 3 objects in them.",
		d.deleting(preview.Object{Resource: "clusterroles.rbac.authorization.k8s.io", Name: owner.Name}).Summary)
}

func TestWhatIsNotCountedMakesAPreviewIncomplete(t *testing.T) {
	const more = " It may do more: the preview did not see everything."
	d := newDoomed(t)
	var many []preview.Object
	for i := range maxCounted + 1 {
		many = append(many, preview.Object{Resource: "secrets", Namespace: d.Namespace, Name: fmt.Sprint(i)})
	}
	require.False(t, d.deleting(many[:maxCounted]...).Incomplete)
	require.True(t, d.deleting(many...).Incomplete)

	viewer := metav1.ObjectMeta{Namespace: d.Namespace, Name: "viewer"}
	require.NoError(t, d.Create(t.Context(), &rbacv1.Role{ObjectMeta: viewer, Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"serviceaccounts"}, Verbs: []string{"list"}}}}))
	require.NoError(t, d.Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: viewer, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: viewer.Name}, Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: "child"}},
	}))
	d.connect(env.ConfigFor(t, d.Namespace, "child"))
	eventually(t, func(c *assert.CollectT) { // The authorizer takes a moment to learn of the binding.
		assert.NoError(c, d.List(t.Context(), &corev1.ServiceAccountList{}, client.InNamespace(d.Namespace)))
	})
	require.Equal(t, "Restarts nothing; deletes 1 Namespace, and 1 object in them."+more, d.deleting(d.namespace()).Summary)
	result := d.deleting(d.owner())
	require.Equal(t, "Restarts nothing; deletes 1 Secret, 1 ServiceAccount."+more, result.Summary)
	require.Len(t, result.Notes, 1)
	require.Contains(t, result.Notes[0], `cannot list resource "configmaps"`)
}
