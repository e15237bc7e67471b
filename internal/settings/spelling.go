package settings

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
)

const prefix = "ctrlmesh.dev/"

// meshPrefix matches the mesh's prefix and its likely misspellings, as the webhook configuration does.
var meshPrefix = regexp.MustCompile(`(?i)^(ctrl|controller)-?mesh([.][a-z]+)?/`)

// ownKeys are written by the mesh itself.
var ownKeys = []string{
	podspec.MeshedLabel, podspec.ShardLabel, podspec.ManagedLabel, podspec.Enrolled, podspec.OriginalResources,
	ownership.NamespaceSlotLabel, ownership.NameSlotLabel, preview.Annotation, preview.Label,
}

// maxTypos is how many wrong, missing or extra letters still make a key a misspelling.
const maxTypos = 3

func checkKeys(meta *metav1.ObjectMeta) (warnings, problems []string) {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(meta.Labels)), maps.Keys(meta.Annotations))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		if !meshPrefix.MatchString(key) || slices.Contains(Keys, key) || slices.Contains(ownKeys, key) {
			continue
		}
		if meant := closest(key); meant != "" {
			problems = append(problems, fmt.Sprintf("%s is not a key of the mesh: did you mean %s?", key, meant))
		} else {
			warnings = append(warnings, fmt.Sprintf("%s is not a key of the mesh, and has no effect; the keys are %s", key, strings.Join(Keys, ", ")))
		}
	}
	return warnings, problems
}

func closest(key string) string {
	_, name, _ := strings.Cut(strings.ToLower(key), "/")
	best, bestTypos := "", maxTypos+1
	for _, known := range Keys {
		knownName := strings.TrimPrefix(known, prefix)
		typos := editDistance(name, knownName)
		// As in sidecar-inject, or memory for proxy-memory.
		if strings.Contains(name, knownName) || strings.HasSuffix(knownName, "-"+name) || strings.HasPrefix(knownName, name+"-") {
			typos = min(typos, maxTypos)
		}
		if typos < bestTypos {
			best, bestTypos = known, typos
		}
	}
	return best
}

// editDistance is the Levenshtein distance, computed a row at a time.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
