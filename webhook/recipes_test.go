package webhook_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/repo"
)

func testAdmitsRecipes(t *testing.T) {
	files, err := filepath.Glob(filepath.Join(repo.Root(), "recipes", "*", "*.yaml"))
	require.NoError(t, err)
	require.NotEmpty(t, files)
	u := newUser(t)
	for _, file := range files {
		manifest, err := os.ReadFile(file)
		require.NoError(t, err)
		_, err = u.create(string(manifest), client.DryRunAll, client.FieldValidation("Strict"))
		require.NoError(t, err, file)
	}
}
