package testenv_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"ctrlmesh.dev/ctrlmesh/internal/testenv"
)

var env = testenv.New()

func TestMain(m *testing.M) { os.Exit(env.Run(m)) }

// Parallel tests may start their apiservers at the same moment. The race detector sees any global that a start writes.
func TestApiserversStartSideBySide(t *testing.T) {
	for _, name := range []string{"one", "another"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			own := testenv.New(testenv.WithCRDs())
			t.Cleanup(func() { require.NoError(t, own.Stop()) })
			require.NotEmpty(t, own.Namespace(t))
		})
	}
}

// Tests of permissions would pass whatever the Roles said if the apiserver did not enforce RBAC.
func TestServiceAccountHasNoRights(t *testing.T) {
	namespace := env.Namespace(t)
	client, err := kubernetes.NewForConfig(env.ConfigFor(t, namespace, "nobody"))
	require.NoError(t, err)

	_, err = client.CoreV1().Secrets(namespace).List(t.Context(), metav1.ListOptions{})
	require.True(t, apierrors.IsForbidden(err), "got %v", err)
	require.ErrorContains(t, err, "system:serviceaccount:"+namespace+":nobody")
}
