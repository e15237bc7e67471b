package cli_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
)

func (f *fixture) service(name string) *corev1.Service {
	return &corev1.Service{ObjectMeta: f.meta(name), Spec: corev1.ServiceSpec{Selector: app(name).MatchLabels, Ports: []corev1.ServicePort{{Port: 443}}}}
}

// podWebhook covers the pods of one namespace.
func (f *fixture) podWebhook(service, namespace string) *admissionv1.ValidatingWebhookConfiguration {
	return &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: f.namespace}, Webhooks: []admissionv1.ValidatingWebhook{{
		Name: "pods.example.com", SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		ClientConfig:      admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: f.namespace, Name: service}},
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}},
		Rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Create},
			Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
		}},
	}}}
}

func TestCheckNamesTroubleWithAnOperator(t *testing.T) {
	f := newFixture(t)
	config, breaker := f.config("widget"), f.breaker("widget")
	config.Spec.Resources = append(config.Spec.Resources,
		v1alpha1.ShardedResources{APIGroups: []string{"storage.k8s.io"}, Resources: []string{"storageclasses"}},
		v1alpha1.ShardedResources{APIGroups: []string{""}, Resources: []string{"pods", "secrets"}, ShardBy: v1alpha1.ShardByName})
	f.create(config, breaker, f.deployment("widget"), f.meshedPod("widget-1", "widget", "0"), f.service("widget"), f.service("other"), f.podWebhook("widget", "none"),
		&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "widget"}, Spec: coordinationv1.LeaseSpec{HolderIdentity: new("widget-1-external-widget")}})
	f.setStatus(breaker, `{"state":"Open","rules":[{"name":"all","state":"Open","refused":7}]}`)
	f.setStatus(config, `{"observedGeneration":1,"serving":{"ports":[9000]},"conditions":[
		{"type":"Working","status":"False","reason":"WritesRefused","message":"secrets","lastTransitionTime":"2026-01-01T00:00:00Z"}]}`)

	for _, r := range []result{f.run("check"), f.run("check", "widget")} {
		f.fails(r, "3 of")
		text := strings.ReplaceAll(squeeze(r.out), f.namespace+"/widget: ", "")
		for _, want := range []string{
			"FAILED sharding Working is False (WritesRefused)", "FAILED breaker rule all is Open",
			"warning config storageclasses.storage.k8s.io: cluster-scoped with read: Own", "warning config pods, secrets: each has shardBy: Name",
			"warning serving the shards answer the webhook pods.example.com (Service widget, port 443), each from a partial cache",
			"Fix: set leaderElection: {type: Lease, name: widget, namespace: kube-system}",
		} {
			assert.Contains(t, text, want)
		}
		assert.NotContains(t, text, "Service other")
	}
	assert.Contains(t, f.ok(f.run("status")), "not working")
}

func TestCheckNamesTroubleWithTheManager(t *testing.T) {
	f := newFixture(t)
	home := &fixture{T: t, client: f.client, namespace: env.Namespace(t)}
	manager := home.deployment("ctrlmesh-manager")
	lease := &coordinationv1.Lease{ObjectMeta: home.meta(ledger.ManagerLockName), Spec: coordinationv1.LeaseSpec{RenewTime: new(metav1.NowMicro())}}
	pod := f.meshedPod("policy-1", "policy", "")
	f.create(manager, lease, pod, f.service("policy"), f.podWebhook("policy", home.namespace), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: manager.Name}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: home.namespace, Name: manager.Name}},
	})
	f.setStatus(manager, `{"replicas":1,"readyReplicas":1,"availableReplicas":1}`)
	text := squeeze(f.run("check").out)
	assert.Contains(t, text, "ok progress")
	assert.Contains(t, text, "FAILED deadlock the manager needs the webhook pods.example.com in order to start")

	f.patch(pod, `{"metadata":{"labels":{"app":"other"}}}`)
	f.patch(lease, `{"spec":{"renewTime":"`+time.Now().Add(-time.Hour).UTC().Format(metav1.RFC3339Micro)+`"}}`)
	text = squeeze(f.run("check").out)
	assert.Contains(t, text, "FAILED progress the manager has stalled: no pod has led it")
	assert.NotContains(t, text, "deadlock")
}

func TestCheckNamesTheOwnerOfAWorkload(t *testing.T) {
	f := newFixture(t)
	for name, tt := range map[string]struct {
		owner metav1.OwnerReference
		want  string
	}{
		"olm":   {metav1.OwnerReference{Kind: "ClusterServiceVersion", Controller: new(false)}, "the Subscription's spec.config.annotations"},
		"child": {metav1.OwnerReference{Kind: "Installation", Controller: new(true)}, "the Installation parent owns"},
	} {
		deployment := f.deployment(name)
		tt.owner.APIVersion, tt.owner.Name, tt.owner.UID = "example.com/v1", "parent", "1"
		deployment.OwnerReferences = []metav1.OwnerReference{tt.owner}
		f.create(deployment)
		assert.Contains(t, squeeze(f.run("check", name).out), tt.want)
	}
	f.create(f.deployment("free"))
	assert.NotContains(t, f.run("check", "free").out, "owns")
}
