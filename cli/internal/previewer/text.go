package previewer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// These keep the text short. The JSON has everything.
const (
	maxGroups = 30
	maxNames  = 5
	maxFields = 12
)

// outcomes are in the order of the report.
var outcomes = []struct {
	action preview.Action
	// words follow the objects in a heading, and summary goes before them in the first line.
	words, summary string
}{
	{preview.Delete, "would be deleted", "deletes"},
	{preview.Replace, "would be deleted and made again", "replaces"},
	{Missing, "the operator would no longer maintain", "would no longer maintain"},
	{preview.Refuse, "would be refused by the fence", "is refused"},
	{Contend, "would be written by more than one shard", "has shards contend for"},
	{Hide, "would lose sight of an object that they refer to", "hides a reference from"},
	{preview.Filtered, "would be made by the operator, and hidden from it by a CacheFilter", "hides its own"},
	{preview.Loop, "would be changed without end: the operator is looping", "loops on"},
	{preview.Create, "would be created", "creates"},
	{preview.Change, "would be changed", "changes"},
	{preview.Transient, "would be created, and deleted again", "creates and deletes"},
	{preview.Fail, "would fail", "fails on"},
	{preview.Untried, "could not be tried", "could not try"},
}

func rank(action preview.Action) (i int) {
	for outcomes[i].action != action {
		i++
	}
	return i
}

// finish puts the findings in order, and sums them up.
func (r *Result) finish(catalog apiresources.Catalog) {
	slices.SortStableFunc(r.Findings, func(a, b Finding) int {
		return cmp.Or(rank(a.Action)-rank(b.Action), cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	if len(r.Findings) == 0 && r.Doubt() == nil {
		r.Summary = "Nothing would happen."
		return
	} else if len(r.Findings) == 0 {
		r.Summary = "Not known: " + r.Doubt().Error() + "."
		return
	}
	part := func(verb string, is func(Finding) bool) string {
		counts, pods, contents := map[string]int{}, int64(0), 0
		for _, f := range r.Findings {
			if is(f) {
				counts[f.Resource], pods, contents = counts[f.Resource]+1, pods+f.Pods, contents+f.Contents
			}
		}
		var items []string
		for _, resource := range slices.Sorted(maps.Keys(counts)) {
			items = append(items, count(counts[resource], resource, catalog))
		}
		if pods > 0 && counts["pods"] == 0 {
			items = append(items, strings.ToLower(count(int(pods), "pods", catalog)))
		}
		if contents > 0 {
			items = append(items, "and "+objects(contents)+" in them")
		}
		return verb + " " + cmp.Or(strings.Join(items, ", "), "nothing")
	}
	restarts := func(f Finding) bool { return slices.Contains(f.Effects, rules.Restart) }
	shrinks := func(f Finding) bool {
		return f.Action == preview.Change && !restarts(f) && slices.Contains(f.Effects, rules.ScaleDown)
	}
	parts := []string{part("Restarts", restarts), part("scales down", shrinks)}
	for _, outcome := range outcomes {
		parts = append(parts, part(outcome.summary, func(f Finding) bool {
			return f.Action == outcome.action && !shrinks(f) && (!restarts(f) || f.Action == preview.Delete)
		}))
	}
	parts = slices.DeleteFunc(parts, func(text string) bool {
		return strings.HasSuffix(text, " nothing") && text != "Restarts nothing" && text != "deletes nothing"
	})
	if r.Summary = strings.Join(parts, "; ") + "."; r.Incomplete {
		r.Summary += " It may do more: the preview did not see everything."
	}
}

// Lines words the findings, with like ones together.
func (r *Result) Lines(catalog apiresources.Catalog) (lines []string) {
	var groups [][]Finding
	index := map[string]int{}
	for _, f := range r.Findings {
		key := fmt.Sprint(f.Action, f.Resource, f.Effects, ptr.Deref(f.Target, preview.Object{}).Resource)
		for _, field := range shownFields(f) {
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

// shownFields leaves out those of a new object, which are all that it has.
func shownFields(f Finding) []preview.Field {
	if f.Action == preview.Create && f.Message == "" {
		return nil
	}
	return f.Fields
}

func describe(group []Finding, catalog apiresources.Catalog) []string {
	first, fields := group[0], shownFields(group[0])
	headline := count(len(group), first.Resource, catalog) + " " + outcomes[rank(first.Action)].words
	switch {
	case first.Action == Missing && len(fields) > 0:
		headline += " these fields of"
	case len(group) == 1 || len(fields) == 0:
	case slices.ContainsFunc(group, func(f Finding) bool { return !slices.Equal(f.Fields, fields) }):
		headline += ": the same fields, shown for the first"
	default:
		headline += ": the same change"
	}
	if slices.Contains(first.Effects, rules.Restart) && first.Resource != "pods" {
		headline += ". This would restart their pods"
	}
	var names []string
	for _, f := range group {
		if names = append(names, f.Path()); f.Contents > 0 {
			names[len(names)-1] += " (and " + objects(f.Contents) + " with it)"
		}
	}
	lines := []string{headline, "  " + some(names)}
	for _, field := range fields[:min(len(fields), maxFields)] {
		lines = append(lines, "    "+field.Path)
		if field.Old != "" {
			lines = append(lines, "    - "+field.Old)
		}
		if field.New != "" {
			lines = append(lines, "    + "+field.New)
		}
	}
	if len(fields) > maxFields {
		lines = append(lines, fmt.Sprintf("    and %d more fields", len(fields)-maxFields))
	}
	if first.Message != "" {
		lines = append(lines, "    "+first.Path()+": "+first.Message)
	}
	return append(lines, "")
}

func some(names []string) string {
	if len(names) > maxNames {
		return fmt.Sprintf("%s, and %d more", strings.Join(names[:maxNames], ", "), len(names)-maxNames)
	}
	return strings.Join(names, ", ")
}

func objects(n int) string {
	if n == 1 {
		return "1 object"
	}
	return fmt.Sprint(n, " objects")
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

// report is a Result as the command prints it.
type report struct {
	*Result
	catalog  apiresources.Catalog
	markdown bool
}

// Text keeps all that comes from the cluster inside a code block, if it writes markdown. The summary has only kinds and numbers.
func (r report) Text(p *session.Page) {
	lines := r.Lines(r.catalog)
	for _, name := range r.Unrehearsed {
		lines = append(lines, "Not rehearsed: "+name+".")
	}
	lines = append(lines, r.Notes...)
	fence := "```"
	for slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, fence) }) {
		fence += "`"
	}
	if r.markdown {
		summary, _, _ := strings.Cut(r.Summary, ": cannot rehearse")
		lines = slices.Concat([]string{"**" + summary + "**", "", fence + "diff"}, lines)
	} else {
		lines = slices.Concat([]string{r.Summary, ""}, lines)
	}
	for _, line := range lines {
		if r.markdown && (strings.HasPrefix(line, "    - ") || strings.HasPrefix(line, "    + ")) {
			line = line[4:5] + "    " + line[5:]
		}
		p.Line("%s", line)
	}
	if p.Line("Evidence, from building everything again:"); r.Sampled != nil {
		p.Line("  in a sample of %d namespaces", len(r.Sampled))
	}
	p.Row("  RESOURCE", "OBJECTS", "LED TO A WRITE")
	for _, e := range r.Evidence {
		p.Row("  "+e.Resource, strconv.Itoa(e.Objects), strconv.Itoa(e.Exercised))
	}
	if r.markdown {
		p.Line("%s", fence)
	}
}
