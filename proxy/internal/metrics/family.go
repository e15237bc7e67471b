package metrics

import (
	"bytes"
	"net/http"
	"slices"
	"strings"

	victoria "github.com/VictoriaMetrics/metrics"
)

// The series are kept by VictoriaMetrics' client. Prometheus's own would add 2 MiB to every meshed pod.
type (
	// Set holds series.
	Set = victoria.Set
	// Counter is one series that only grows.
	Counter = victoria.Counter
)

// Family is a metric, which has a series for each combination of its labels' values.
type Family struct {
	Name, Help string
	Labels     []string
}

// Families lists all that have been declared.
var Families []Family

// Declare is for a package's variables.
func Declare(name, help string, labels ...string) Family {
	Families = append(Families, Family{name, help, labels})
	return Families[len(Families)-1]
}

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// series takes a value for each label.
func (f Family) series(values []string) string {
	pairs := make([]string, len(f.Labels))
	for i, label := range f.Labels {
		pairs[i] = label + `="` + labelEscaper.Replace(values[i]) + `"`
	}
	slices.Sort(pairs)
	return strings.TrimSuffix(f.Name+"{"+strings.Join(pairs, ",")+"}", "{}")
}

// Counter returns one of the family's series in a set, and adds it if need be.
func (f Family) Counter(in *Set, values ...string) *Counter {
	return in.GetOrCreateCounter(f.series(values))
}

// Gauge is Counter for a family of gauges.
func (f Family) Gauge(in *Set, values ...string) *victoria.Gauge {
	return in.GetOrCreateGauge(f.series(values), nil)
}

func (f Family) histogram(in *Set, buckets []float64, values ...string) *victoria.PrometheusHistogram {
	return in.GetOrCreatePrometheusHistogramExt(f.series(values), buckets)
}

// Handler serves the metrics. The collectors fill a new set at each scrape, so that their series end with what they describe.
func (m *Metrics) Handler(collectors ...func(*Set)) http.HandlerFunc {
	victoria.ExposeMetadata(true)
	var helps []string
	for _, f := range Families {
		helps = append(helps, "# HELP "+f.Name+"\n", "# HELP "+f.Name+" "+f.Help+"\n") // The client leaves that line without a text.
	}
	withHelp := strings.NewReplacer(helps...)
	return func(w http.ResponseWriter, _ *http.Request) {
		current := victoria.NewSet()
		m.collectLeadership(current)
		for _, collect := range collectors {
			collect(current)
		}
		var text bytes.Buffer
		m.set.WritePrometheus(&text)
		current.WritePrometheus(&text)
		victoria.WriteProcessMetrics(&text)
		victoria.WriteFDMetrics(&text)
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		_, _ = withHelp.WriteString(w, text.String()) // A client that has gone needs no answer.
	}
}
