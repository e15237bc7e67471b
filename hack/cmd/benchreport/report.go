package main

import (
	"errors"
	"fmt"
	"html"
	"io"
	"strings"

	"golang.org/x/perf/benchfmt"
)

type result struct {
	target
	value    float64
	measured bool
}

// load is how much of its allowance a result uses: above 1, it misses the target.
func (r result) load() float64 {
	if r.atLeast {
		return r.bound / r.value
	}
	return r.value / r.bound
}

func (r result) figure(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f%s", value, r.unit)
	}
	return fmt.Sprintf("%.3g%s", value, r.unit)
}

func (r result) goal() string {
	if r.atLeast {
		return "≥ " + r.figure(r.bound)
	}
	return "≤ " + r.figure(r.bound)
}

// read returns the targets that the output has a figure for.
func read(output io.Reader) ([]result, error) {
	worst := make([]result, len(targets))
	reader := benchfmt.NewReader(output, "the benchmarks' output")
	for reader.Scan() {
		line, ok := reader.Result().(*benchfmt.Result)
		if !ok {
			continue // what a test logs can look like a broken result
		}
		for i, t := range targets {
			for _, v := range line.Values {
				if v.OrigUnit != "" {
					v.Value, v.Unit = v.OrigValue, v.OrigUnit
				}
				found := result{t, v.Value, true}
				named := strings.HasPrefix(strings.ToLower(line.Name.String()), strings.ToLower(t.benchmark))
				if named && v.Unit == t.metric && (!worst[i].measured || found.load() > worst[i].load()) {
					worst[i] = found
				}
			}
		}
	}
	var results []result
	for _, r := range worst {
		if r.measured {
			results = append(results, r)
		}
	}
	if len(results) == 0 {
		return nil, errors.Join(reader.Err(), errors.New("no benchmark that has a target reported a result"))
	}
	return results, reader.Err()
}

func table(results []result) string {
	var out strings.Builder
	out.WriteString("| Measure | Baseline | Target | Measured | Met |\n|---|---|---|---|---|\n")
	for _, r := range results {
		met := "yes"
		if r.load() > 1 {
			met = "**no**"
		}
		fmt.Fprintf(&out, "| %s | %s | %s | %s | %s |\n", r.label, r.baseline, r.goal(), r.figure(r.value), met)
	}
	if missing := len(targets) - len(results); missing > 0 {
		fmt.Fprintf(&out, "\n%d more were not measured in this run.\n", missing)
	}
	return out.String()
}

func chart(results []result) string {
	const width, top, row, left, allowance, longest = 820, 44, 22, 250, 260.0, 1.5
	height := top + row*len(results) + 8
	var out strings.Builder
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`+"\n", width, height)
	out.WriteString(`<rect width="100%" height="100%" fill="white"/>` + "\n")
	out.WriteString(`<text x="8" y="20" font-weight="bold">Each result against its target; shorter is better</text>` + "\n")
	for i, r := range results {
		y, colour := top+row*i, "#3b7dd8"
		if r.load() > 1 {
			colour = "#d9822b"
		}
		fmt.Fprintf(&out, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y+13, html.EscapeString(r.label))
		fmt.Fprintf(&out, `<rect x="%d" y="%d" width="%.1f" height="16" fill="%s"/>`, left, y, allowance*min(r.load(), longest), colour)
		fmt.Fprintf(&out, `<text x="%.0f" y="%d">%s (%s)</text>`+"\n", left+allowance*longest+8, y+13, r.figure(r.value), r.goal())
	}
	fmt.Fprintf(&out, `<path d="M%.0f %dV%d" stroke="black" stroke-dasharray="3"/>`, left+allowance, top-4, height-8)
	fmt.Fprintf(&out, `<text x="%.0f" y="%d" text-anchor="middle">target</text>`+"\n</svg>\n", left+allowance, top-8)
	return out.String()
}
