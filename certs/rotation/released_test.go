package rotation

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// The key is that of a throwaway cluster.
func TestTheFirstReleasesSecretIsServedAsItIs(t *testing.T) {
	text, err := os.ReadFile("../../internal/released/testdata/certificate.yaml")
	require.NoError(t, err)
	var secret corev1.Secret
	require.NoError(t, yaml.Unmarshal(text, &secret))
	s, again := decode(&secret), secret.DeepCopy()
	require.NoError(t, s.current.validAt("ctrlmesh-webhook.ctrlmesh-system.svc", secret.CreationTimestamp.Add(time.Hour)))
	s.encode(again)
	require.Equal(t, &secret, again)
}
