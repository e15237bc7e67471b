package check

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/internal/repo"
)

func TestEveryRemedyIsInTheManual(t *testing.T) {
	for _, c := range slices.Concat([]check{versionCheck}, clusterChecks, beforeInstallChecks, installedChecks, workloadChecks, noWorkloadChecks, configChecks, trafficChecks) {
		file, anchor, _ := strings.Cut(c.remedy, "#")
		page, err := os.ReadFile(filepath.Join(repo.Root(), "docs", file))
		require.NoError(t, err)
		require.Regexp(t, `(?im)^#+ `+strings.ReplaceAll(anchor, "-", "."), string(page), c.remedy)
	}
}
