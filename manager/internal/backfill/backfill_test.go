package backfill_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/manager/internal/backfill"
)

var allVerbs = []string{"list", "watch", "patch"}

func TestEachResourceGetsItsLabels(t *testing.T) {
	f := newFixture(t, allVerbs...)
	both := f.configMap("both", map[string]string{"own": "kept"})
	readAll := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "read-all"}}
	f.create(readAll)
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "manager"}}

	secrets, byName := core("secrets"), core("configmaps")
	secrets.Read, byName.ShardBy = v1alpha1.ReadAll, v1alpha1.ShardByName
	severalGroups := v1alpha1.ShardedResources{APIGroups: []string{"", "apps"}, Resources: []string{"configmaps", "namespaces", "secrets"}}
	none := f.config(v1alpha1.LabelsNone, core("serviceaccounts"))
	first, second := f.config(v1alpha1.LabelsManaged, secrets, severalGroups), f.config(v1alpha1.LabelsManaged, byName)

	require.Equal(t, metav1.ConditionTrue, f.await(none, backfill.ReasonDisabled).Status)
	require.Equal(t, metav1.ConditionTrue, f.await(first, backfill.ReasonLabelled).Status)
	f.await(second, backfill.ReasonLabelled)
	assert.Equal(t, map[string]string{"own": "kept", ownership.NamespaceSlotLabel: slot(f.namespace), ownership.NameSlotLabel: slot("both")}, f.labels(both))
	assert.Equal(t, map[string]string{corev1.LabelMetadataName: f.namespace, ownership.NameSlotLabel: slot(f.namespace)},
		f.labels(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.namespace}}))
	assert.Empty(t, f.labels(readAll))
	assert.Empty(t, f.labels(account))

	before := both.ResourceVersion
	f.patch(first, `{"spec":{"root":{"shards":5}}}`)
	f.await(first, backfill.ReasonLabelled)
	f.labels(both)
	assert.Equal(t, before, both.ResourceVersion, "resharding wrote to an object")
}

func TestLabelsAreRepaired(t *testing.T) {
	f := newFixture(t, allVerbs...)
	f.await(f.config(v1alpha1.LabelsManaged, core("configmaps")), backfill.ReasonLabelled)
	object := f.configMap("a", nil)
	f.awaitLabel(object, ownership.NamespaceSlotLabel, f.namespace)
	for _, value := range []string{`null`, `"999"`} {
		damage := fmt.Sprintf(`{"metadata":{"labels":{%q:%s}}}`, ownership.NamespaceSlotLabel, value)
		f.patch(object, damage)
		f.awaitLabel(object, ownership.NamespaceSlotLabel, f.namespace)

		f.stop()
		f.patch(object, damage)
		f.start()
		f.awaitLabel(object, ownership.NamespaceSlotLabel, f.namespace)
	}
}

func TestSweepGoesPastOnePageAndTakesWrongLabelsFirst(t *testing.T) {
	f := newFixture(t, allVerbs...)
	template := func(name, slot string) *corev1.PodTemplate {
		object := &corev1.PodTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: name}}
		object.Template.Spec.Containers = []corev1.Container{{Name: "a", Image: "a"}}
		if slot != "" {
			object.Labels = map[string]string{ownership.NamespaceSlotLabel: slot}
		}
		require.NoError(t, f.client.Create(t.Context(), object))
		return object
	}
	for i := range 500 {
		template(fmt.Sprint("b", i), slot(f.namespace))
	}
	missing, wrong := template("a", ""), template("c", "999")
	f.await(f.config(v1alpha1.LabelsManaged, core("podtemplates")), backfill.ReasonLabelled)
	assert.Equal(t, slot(f.namespace), f.labels(missing)[ownership.NamespaceSlotLabel])
	assert.Equal(t, slot(f.namespace), f.labels(wrong)[ownership.NamespaceSlotLabel])
	var first, second int
	_, err := fmt.Sscan(wrong.ResourceVersion+" "+missing.ResourceVersion, &first, &second)
	require.NoError(t, err)
	assert.Less(t, first, second)
}

func TestWebhookIsCalledOnlyWhenNeeded(t *testing.T) {
	f := newFixture(t, "list") // without patch, only the test writes
	config := f.config(v1alpha1.LabelsManaged, core("configmaps"))
	right := map[string]string{ownership.NamespaceSlotLabel: slot(f.namespace)}
	called := func(key string) bool { _, ok := f.calls.Load(key); return ok }
	require.Eventually(t, func() bool {
		probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "probe"}}
		return f.client.Create(t.Context(), probe, client.DryRunAll) == nil && called("/namespace probe ")
	}, patience, tick)

	object := f.configMap("a", right)
	assert.True(t, called("/namespace a "), "on create")
	assert.False(t, called("/name a "))
	for i, step := range []struct {
		labels string
		want   bool
	}{
		{`{"other":"x"}`, false},
		{`{"ctrlmesh.dev/namespace-slot":"999"}`, true},
		{`{"ctrlmesh.dev/namespace-slot":null}`, true},
		{`null`, true},
		{`{"ctrlmesh.dev/namespace-slot":"1"}`, true},
	} {
		f.patch(object, fmt.Sprintf(`{"metadata":{"annotations":{"step":"%d"},"labels":%s}}`, i, step.labels))
		assert.Equal(t, step.want, called(fmt.Sprint("/namespace a ", i)), step.labels)
	}

	webhooks := &registrationv1.MutatingWebhookConfiguration{}
	awaitRules := func(want int) {
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			require.NoError(c, f.client.Get(t.Context(), client.ObjectKey{Name: "ctrlmesh-slots"}, webhooks))
			require.Len(c, webhooks.Webhooks[0].Rules, want)
		}, patience, tick)
	}
	awaitRules(1)
	webhooks.Webhooks[0].Rules = nil
	require.NoError(t, f.client.Update(t.Context(), webhooks))
	awaitRules(1)
	require.NoError(t, f.client.Delete(t.Context(), config))
	awaitRules(0)
}

func TestMissingPermissionIsNamed(t *testing.T) {
	f := newFixture(t, "list")
	config := f.config(v1alpha1.LabelsManaged, core("configmaps"))
	assert.Contains(t, f.await(config, backfill.ReasonNotPermitted).Message, `{apiGroups: [""], resources: [configmaps], verbs: [watch, patch]}`)
	f.role.Rules[0].Verbs = allVerbs
	require.NoError(t, f.client.Update(t.Context(), f.role))
	f.await(config, backfill.ReasonLabelled)
}

func TestMissingResourceIsNamed(t *testing.T) {
	f := newFixture(t, allVerbs...)
	message := f.await(f.config(v1alpha1.LabelsNone, core("pod", "deployments")), backfill.ReasonResourceNotFound).Message
	assert.Contains(t, message, `write its plural name, "pods"`)
	assert.Contains(t, message, `write {apiGroups: ["apps"], resources: [deployments]}`)

	config := f.config(v1alpha1.LabelsManaged, v1alpha1.ShardedResources{APIGroups: []string{"example.com"}, Resources: []string{"gadgets"}})
	assert.Contains(t, f.await(config, backfill.ReasonResourceNotFound).Message, "install its CRD")
	f.create(&apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: "gadgets.example.com"},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: "example.com", Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: "gadgets", Kind: "Gadget"},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{Name: "v1", Served: true, Storage: true,
				Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object"}}}},
		},
	})
	f.await(config, backfill.ReasonLabelled)
}

func TestOneRefusalDoesNotHoldUpTheRest(t *testing.T) {
	f := newFixture(t, allVerbs...)
	frozen, other := f.configMap("frozen", nil), f.configMap("other", nil)
	f.create(&registrationv1.ValidatingAdmissionPolicy{
		ObjectMeta: metav1.ObjectMeta{Name: "freeze"},
		Spec: registrationv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &registrationv1.MatchResources{ResourceRules: []registrationv1.NamedRuleWithOperations{{
				RuleWithOperations: registrationv1.RuleWithOperations{
					Operations: []registrationv1.OperationType{registrationv1.Update},
					Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
				},
			}}},
			Validations: []registrationv1.Validation{{
				Expression: "object.metadata.name != 'frozen'", Message: "change freeze", Reason: new(metav1.StatusReasonForbidden),
			}},
		},
	})
	binding := &registrationv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "freeze"},
		Spec:       registrationv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: "freeze", ValidationActions: []registrationv1.ValidationAction{registrationv1.Deny}},
	}
	f.create(binding)
	require.Eventually(t, func() bool { return f.client.Update(t.Context(), frozen, client.DryRunAll) != nil }, patience, tick)

	config := f.config(v1alpha1.LabelsManaged, core("configmaps"))
	message := f.await(config, backfill.ReasonFailed).Message
	assert.Contains(t, message, f.namespace+"/frozen")
	assert.Contains(t, message, "change freeze")
	assert.Equal(t, slot(f.namespace), f.labels(other)[ownership.NamespaceSlotLabel])

	require.NoError(t, f.client.Delete(t.Context(), binding))
	f.await(config, backfill.ReasonLabelled)
}

func (f *fixture) awaitTrust(resource, label string, want backfill.Trust) {
	f.Helper()
	require.Eventually(f, func() bool { return f.backfill.Trust(schema.GroupResource{Resource: resource}, label) == want }, patience, tick)
}

func TestNothingIsLabelledByDefault(t *testing.T) {
	f := newFixture(t, allVerbs...)
	object := f.configMap("a", nil)
	config := f.config("", core("configmaps"))
	f.await(config, backfill.ReasonDisabled)
	assert.Equal(t, v1alpha1.LabelsNone, config.Spec.LabelPolicy)
	assert.Empty(t, f.labels(object))
}

func TestALabelThatMayNotBeRepairedIsNotTrusted(t *testing.T) {
	f := newFixture(t, "list", "watch")
	config := f.config(v1alpha1.LabelsManaged, core("configmaps"))
	f.awaitTrust("configmaps", ownership.NamespaceSlotLabel, backfill.Distrusted)
	assert.Contains(t, f.await(config, backfill.ReasonNotPermitted).Message, "not used to filter configmaps")

	f.role.Rules[0].Verbs = allVerbs
	require.NoError(t, f.client.Update(t.Context(), f.role))
	f.awaitTrust("configmaps", ownership.NamespaceSlotLabel, backfill.Trusted)
}

func TestALabelThatAControllerCopiedIsKeptAndNotTrusted(t *testing.T) {
	f := newFixture(t, allVerbs...)
	config := f.config(v1alpha1.LabelsManaged, core("configmaps"))
	f.awaitTrust("configmaps", ownership.NamespaceSlotLabel, backfill.Trusted)
	child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: f.namespace, Name: "child", Labels: map[string]string{ownership.NamespaceSlotLabel: "999"},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Parent", Name: "parent", UID: "parent", Controller: new(true)}},
	}}
	f.create(child)
	f.awaitTrust("configmaps", ownership.NamespaceSlotLabel, backfill.Distrusted)
	assert.Contains(t, f.await(config, backfill.ReasonLabelled).Message, f.namespace+"/child")
	assert.Equal(t, "999", f.labels(child)[ownership.NamespaceSlotLabel])
}

func TestRolesAreLeftUnlabelled(t *testing.T) {
	f := newFixture(t, allVerbs...)
	role := &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "a"}, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"delete"}},
	}}
	f.create(role)
	rbac := v1alpha1.ShardedResources{APIGroups: []string{rbacv1.GroupName}, Resources: []string{"roles", "rolebindings"}}
	condition := f.await(f.config(v1alpha1.LabelsManaged, core("configmaps"), rbac), backfill.ReasonLabelled)
	assert.Equal(t, metav1.ConditionTrue, condition.Status)
	assert.Contains(t, condition.Message, "rolebindings, roles are left unlabelled")
	assert.Empty(t, f.labels(role))
}
