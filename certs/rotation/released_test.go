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
func TestEachReleasesSecretIsServedAsItIs(t *testing.T) {
	for _, release := range []string{"50b6d0e", "e530dd1"} {
		t.Run(release, func(t *testing.T) {
			testReleasedSecret(t, "../../internal/released/testdata/"+release+"/certificate.yaml")
		})
	}
}

func testReleasedSecret(t *testing.T, file string) {
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	var secret corev1.Secret
	require.NoError(t, yaml.Unmarshal(text, &secret))
	s, again := decode(&secret), secret.DeepCopy()
	require.NoError(t, s.current.validAt("ctrlmesh-webhook.ctrlmesh-system.svc", secret.CreationTimestamp.Add(time.Hour)))
	s.encode(again)
	require.Equal(t, &secret, again)
}
