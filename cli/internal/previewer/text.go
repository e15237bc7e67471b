package previewer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
)

// These keep the text short. The JSON has everything.
const (
	maxGroups = 30
	maxNames  = 5
)

var outcomes = map[preview.Action]string{
	preview.Delete:  "would be deleted",
	preview.Refuse:  "would be refused by the fence",
	Contend:         "would be written by more than one shard",
	Hide:            "would lose sight of an object that they refer to",
	preview.Create:  "would be created",
	preview.Change:  "would be changed",
	preview.Fail:    "would fail",
	preview.Untried: "could not be tried",
}

// Lines words the findings, with like ones together.
func (r *Result) Lines(catalog apiresources.Catalog) (lines []string) {
	var groups [][]Finding
	index := map[string]int{}
	for _, f := range r.Findings {
		key := fmt.Sprint(f.Action, f.Resource, f.Target)
		for _, field := range f.Fields {
			key += " " + field.Path
		}
		if _, known := index[key]; !known {
			index[key], groups = len(groups), append(groups, nil)
		}
		groups[index[key]] = append(groups[index[key]], f)
	}
	for _, group := range groups[:min(len(groups), maxGroups)] {
		lines = append(lines, describe(group, catalog)...)
	}
	if len(groups) > maxGroups {
		lines = append(lines, fmt.Sprintf("%d more kinds of change are left out; -o json has all.", len(groups)-maxGroups), "")
	}
	return lines
}

func describe(group []Finding, catalog apiresources.Catalog) []string {
	first := group[0]
	headline := fmt.Sprintf("%s %s", count(len(group), first.Resource, catalog), outcomes[first.Action])
	if len(group) > 1 && len(first.Fields) > 0 {
		if slices.ContainsFunc(group, func(f Finding) bool { return !slices.Equal(f.Fields, first.Fields) }) {
			headline += ": the same fields, shown for the first"
		} else {
			headline += ": the same change"
		}
	}
	lines := []string{headline}
	if restartsPods(first) {
		lines[0] += ". This would restart their pods"
	}
	var names []string
	for _, f := range group[:min(len(group), maxNames)] {
		names = append(names, strings.TrimPrefix(f.Namespace+"/"+f.Name, "/"))
	}
	if len(group) > maxNames {
		names = append(names, fmt.Sprintf("and %d more", len(group)-maxNames))
	}
	lines = append(lines, "  "+strings.Join(names, ", "))
	for _, field := range first.Fields {
		lines = append(lines, "    "+field.Path)
		if field.Old != "" {
			lines = append(lines, "    - "+field.Old)
		}
		if field.New != "" {
			lines = append(lines, "    + "+field.New)
		}
	}
	if first.Message != "" {
		lines = append(lines, "    "+names[0]+": "+first.Message)
	}
	return append(lines, "")
}

// count says "1 Deployment" or "412 Deployments".
func count(n int, resource string, catalog apiresources.Catalog) string {
	served := catalog[schema.ParseGroupResource(resource)]
	if n == 1 || served.Kind == "" {
		return fmt.Sprintf("%d %s", n, cmp.Or(served.Kind, resource))
	}
	// The resource's name is the plural, and the kind has the capitals.
	shared := 0
	for shared < min(len(served.Kind), len(served.Name)) && strings.EqualFold(served.Kind[:shared+1], served.Name[:shared+1]) {
		shared++
	}
	return fmt.Sprintf("%d %s%s", n, served.Kind[:shared], served.Name[shared:])
}

func restartsPods(f Finding) bool {
	return slices.Contains([]string{"deployments.apps", "statefulsets.apps", "daemonsets.apps"}, f.Resource) &&
		slices.ContainsFunc(f.Fields, func(field preview.Field) bool { return strings.HasPrefix(field.Path, "spec.template.") })
}
