package main

import (
	"errors"
	"fmt"
	"html"
	"io"
	"slices"
	"strings"

	"golang.org/x/perf/benchfmt"
)

type result struct {
	row
	value float64
	// beside is the baseline, with its figure if it has one.
	beside string
}

// load is how much of its allowance a result uses: above 1, it misses the target.
func (r result) load() float64 {
	switch {
	case r.value == 0 && r.bound == 0:
		return 0
	case r.atLeast:
		return r.bound / r.value
	}
	return r.value / r.bound
}

func (r result) goal() string {
	if r.atLeast {
		return "≥ " + r.format(r.bound)
	}
	return "≤ " + r.format(r.bound)
}

func (f figure) format(value float64) string {
	for _, step := range [][2]string{{" ns", " µs"}, {" µs", " ms"}, {" ms", " s"}} {
		if f.unit == step[0] && value >= 1000 {
			f.unit, value = step[1], value/1000
		}
	}
	if value >= 100 {
		return fmt.Sprintf("%.0f%s", value, f.unit)
	}
	return fmt.Sprintf("%.3g%s", value, f.unit)
}

func (f figure) in(lines []*benchfmt.Result) (values []float64) {
	for _, line := range lines {
		for _, v := range line.Values {
			if v.OrigUnit != "" {
				v.Value, v.Unit = v.OrigValue, v.OrigUnit
			}
			if v.Unit == f.metric && strings.HasPrefix(strings.ToLower(line.Name.String()), strings.ToLower(f.benchmark)) {
				values = append(values, v.Value)
			}
		}
	}
	return values
}

// read returns the rows that the output has a figure for.
func read(output io.Reader) ([]result, error) {
	var lines []*benchfmt.Result
	reader := benchfmt.NewReader(output, "the benchmarks' output")
	for reader.Scan() {
		if line, ok := reader.Result().(*benchfmt.Result); ok { // What a test logs can look like a broken result.
			lines = append(lines, line.Clone())
		}
	}
	var results []result
	for _, row := range rows {
		values := row.in(lines)
		if len(values) == 0 {
			continue
		}
		r := result{row, slices.Max(values), row.baseline}
		if row.atLeast {
			r.value = slices.Min(values)
		}
		if base := row.base.in(lines); len(base) > 0 {
			r.beside += ": " + row.base.format(slices.Max(base))
		}
		results = append(results, r)
	}
	if len(results) == 0 {
		return nil, errors.Join(reader.Err(), errors.New("no benchmark of the table reported a result"))
	}
	return results, reader.Err()
}

func table(results []result) string {
	var out strings.Builder
	out.WriteString("| Measure | Baseline | Measured | Target |\n|---|---|---|---|\n")
	for _, r := range results {
		goal := ""
		if r.bound != noBound {
			if goal = r.goal(); r.load() > 1 {
				goal += ": **missed**"
			}
		}
		fmt.Fprintf(&out, "| %s | %s | %s | %s |\n", r.label, r.beside, r.format(r.value), goal)
	}
	if missing := len(rows) - len(results); missing > 0 {
		fmt.Fprintf(&out, "\n%d more were not measured in this run.\n", missing)
	}
	return out.String()
}

// chart draws the headline results.
func chart(results []result) string {
	results = slices.DeleteFunc(slices.Clone(results), func(r result) bool { return !slices.Contains(headline, r.row) })
	const width, top, pitch, left, allowance, longest = 920, 44, 22, 350, 260.0, 1.5
	height := top + pitch*len(results) + 8
	var out strings.Builder
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`+"\n", width, height)
	out.WriteString(`<rect width="100%" height="100%" fill="white"/>` + "\n")
	out.WriteString(`<text x="8" y="20" font-weight="bold">Each result against its target; shorter is better</text>` + "\n")
	for i, r := range results {
		y, colour := top+pitch*i, "#3b7dd8"
		if r.load() > 1 {
			colour = "#d9822b"
		}
		fmt.Fprintf(&out, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y+13, html.EscapeString(r.label))
		fmt.Fprintf(&out, `<rect x="%d" y="%d" width="%.1f" height="16" fill="%s"/>`, left, y, allowance*min(r.load(), longest), colour)
		fmt.Fprintf(&out, `<text x="%.0f" y="%d">%s (%s)</text>`+"\n", left+allowance*longest+8, y+13, r.format(r.value), r.goal())
	}
	fmt.Fprintf(&out, `<path d="M%.0f %dV%d" stroke="black" stroke-dasharray="3"/>`, left+allowance, top-4, height-8)
	fmt.Fprintf(&out, `<text x="%.0f" y="%d" text-anchor="middle">target</text>`+"\n</svg>\n", left+allowance, top-8)
	return out.String()
}
