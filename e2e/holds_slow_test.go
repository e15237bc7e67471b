//go:build e2e && slow

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
)

func TestManyHoldsUpgradeTwoAtATime(t *testing.T) {
	for _, style := range upgradeStyles {
		t.Run(style.name, func(t *testing.T) { upgradeTwoAtATime(t, style, 20) })
	}
}

func TestManyHoldsAreAllListed(t *testing.T) {
	const owners = 5000
	h := newHolding(t, "many", 0, 0, "fill")
	h.Apply(h.Namespace, `{apiVersion: ctrlmesh.dev/v1alpha1, kind: CircuitBreaker, metadata: {name: holds}, spec: {selector: {},
		rules: [{name: secrets, match: {resources: [{resources: [secrets]}]}, action: Hold, release: {approval: Manual}}]}}`)
	h.await("the rule", func(s *v1alpha1.CircuitBreakerStatus) bool { return s.Enforcing == "1/1" })
	h.Apply(h.Namespace, fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: %s, stringData: {a: b}}`, h.Meta(h.Namespace, "source", "")))
	t.Cleanup(func() { _, _ = h.Kubectl("delete", "--raw", "/api/v1/namespaces/"+h.Namespace+"/secrets") })
	var group errgroup.Group
	group.SetLimit(8)
	for i := range owners {
		group.Go(func() error {
			return h.Client.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
				Namespace: h.Namespace, Name: fmt.Sprint("secret-", i),
				Labels: map[string]string{"quirks": h.Namespace}, Annotations: map[string]string{"fill-from": h.Namespace + "/source"},
			}})
		})
	}
	require.NoError(t, group.Wait())
	status := h.await("all to be held", func(s *v1alpha1.CircuitBreakerStatus) bool { return s.Rules[0].Release.Held == owners })
	encoded, err := json.Marshal(status)
	require.NoError(t, err)
	t.Logf("the status takes %d bytes", len(encoded))
	require.Less(t, len(encoded), 32<<10)
	require.Len(t, cliJSON[struct{ Holds []v1alpha1.Hold }](t, "hold", "list", "--namespace", h.Namespace).Holds, owners)

	h.cli("hold", "approve", "secret/secret-4999", "--object-namespace", h.Namespace)
	h.Await("the last to be filled", func() error {
		var secret corev1.Secret
		if err := h.Client.Get(t.Context(), client.ObjectKey{Namespace: h.Namespace, Name: "secret-4999"}, &secret); err != nil || len(secret.Data) > 0 {
			return err
		}
		return errors.New("it is empty")
	})
	require.Len(t, h.restarts("secrets"), 1)
}
