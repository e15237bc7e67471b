package main

import (
	"encoding/xml"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReportShowsTheWorstResultAndWhetherItMeetsTheTarget(t *testing.T) {
	results, err := read(strings.NewReader(`BenchmarkNoMatch
    some_test.go:1: a log line
BenchmarkNoMatch/a-2   100   7000 ns/op
BenchmarkNoMatch/b-2   100   300 ns/op
BenchmarkScaleThroughput-2   1   40 sharded-reconciles/s   3.9 ratio
`))
	require.NoError(t, err)
	require.Contains(t, table(results), "| ≤ 5000 ns | 7000 ns | **no** |")
	require.Contains(t, table(results), "| ≥ 3.6× | 3.9× | yes |")
	require.Contains(t, table(results), "were not measured")

	var drawn struct {
		Rects []struct{} `xml:"rect"`
	}
	require.NoError(t, xml.Unmarshal([]byte(chart(results)), &drawn))
	require.Len(t, drawn.Rects, 3, "the background and two bars")

	_, err = read(strings.NewReader("FAIL\n"))
	require.Error(t, err)
}
