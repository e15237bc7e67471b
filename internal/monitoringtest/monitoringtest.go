// Package monitoringtest checks the dashboard, the alerts and the manual against the metrics that a component registers.
package monitoringtest

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"ctrlmesh.dev/ctrlmesh/internal/repo"
)

var (
	description = regexp.MustCompile(`fqName: "(\w+)".*variableLabels: \{(.*)\}\}$`)
	metricName  = regexp.MustCompile(`ctrlmesh_\w+`)
	component   = regexp.MustCompile(`^ctrlmesh_(proxy|manager)_`)
	// These find labels in matchers, in groupings, and in the templates of legends and annotations.
	labelUses = []*regexp.Regexp{
		regexp.MustCompile(`(\w+)(?:=|!=|=~|!~)"`), regexp.MustCompile(`by \(([^)]*)\)`),
		regexp.MustCompile(`\{\{(\w+)\}\}`), regexp.MustCompile(`\$labels\.(\w+)`),
	}
	word = regexp.MustCompile(`\w+`)
	// Prometheus adds these when it scrapes a pod.
	targetLabels = []string{"namespace", "pod"}
)

// Check fails the test if a query names a metric with the prefix, or a label of one, that is not registered, or if
// the manual lists other such metrics. registered has each one's labels.
func Check(t *testing.T, prefix string, registered map[string][]string) {
	checked := 0
	for _, query := range queries(t) {
		for _, name := range metricName.FindAllString(query, -1) {
			if assert.Regexp(t, component, name); !strings.HasPrefix(name, prefix) {
				continue
			}
			checked++
			base, isBucket := strings.CutSuffix(name, "_bucket")
			require.Contains(t, registered, base, query)
			known := slices.Concat(registered[base], targetLabels)
			if isBucket {
				known = append(known, "le")
			}
			assert.Subset(t, known, labelsIn(query), query)
		}
	}
	assert.NotZero(t, checked, "no query uses %s", prefix)

	documented := map[string][]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `("+prefix+`\w+)`+"` \\|([^|]*)\\|").FindAllStringSubmatch(string(read(t, "docs/observability.md")), -1) {
		documented[row[1]] = word.FindAllString(row[2], -1)
	}
	assert.Equal(t, registered, documented, "the tables in docs/observability.md")
}

// Describe returns each metric's labels. Gathering would miss the metrics that have no series yet.
func Describe(t *testing.T, prefix string, registry prometheus.Collector) map[string][]string {
	descs := make(chan *prometheus.Desc)
	go func() { registry.Describe(descs); close(descs) }()
	labels := map[string][]string{}
	for desc := range descs {
		match := description.FindStringSubmatch(desc.String())
		require.NotNil(t, match, desc.String())
		if strings.HasPrefix(match[1], prefix) {
			labels[match[1]] = word.FindAllString(match[2], -1)
		}
	}
	return labels
}

func labelsIn(query string) (labels []string) {
	for _, use := range labelUses {
		for _, match := range use.FindAllStringSubmatch(query, -1) {
			labels = append(labels, word.FindAllString(match[1], -1)...)
		}
	}
	return labels
}

// queries returns each expression, followed by the texts that show its labels.
func queries(t *testing.T) (all []string) {
	var dashboard struct {
		Templating struct{ List []struct{ Query string } }
		Panels     []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	require.NoError(t, yaml.Unmarshal(read(t, "monitoring/dashboard.json"), &dashboard))
	for _, variable := range dashboard.Templating.List {
		all = append(all, variable.Query)
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			all = append(all, target.Expr+" "+target.LegendFormat)
		}
	}
	var alerts struct {
		Groups []struct {
			Rules []struct {
				Expr        string
				Annotations struct{ Summary, Description string }
			}
		}
	}
	require.NoError(t, yaml.Unmarshal(read(t, "monitoring/alerts.yaml"), &alerts))
	for _, group := range alerts.Groups {
		for _, rule := range group.Rules {
			all = append(all, rule.Expr+" "+rule.Annotations.Summary+" "+rule.Annotations.Description)
		}
	}
	return all
}

func read(t *testing.T, path string) []byte {
	content, err := os.ReadFile(filepath.Join(repo.Root(), path))
	require.NoError(t, err)
	return content
}
