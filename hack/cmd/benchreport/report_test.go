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
BenchmarkNoMatch/a-2   100   170000 ns/op
BenchmarkNoMatch/b-2   100   300 ns/op
BenchmarkFleet-2   1   20 reshard-s
BenchmarkScaleThroughput/shards=4-2   1   10 unsharded-reconciles/s   3.9 ratio
BenchmarkScalePodStart-2   1   1.5 env-added-s
BenchmarkHandover/Live-2   1   2 objects-written
`))
	require.NoError(t, err)
	require.Contains(t, table(results), "|  | 170 µs | ≤ 100 µs: **missed** |")
	require.Contains(t, table(results), "| unsharded: 10 | 3.9× | ≥ 3.6× |")
	require.Contains(t, table(results), "| unmeshed | 1.5 s |  |")
	require.Contains(t, table(results), "| 2 | ≤ 0: **missed** |")
	require.Contains(t, table(results), "were not measured")

	var drawn struct {
		Rects []struct{} `xml:"rect"`
	}
	require.NoError(t, xml.Unmarshal([]byte(chart(results)), &drawn))
	require.Len(t, drawn.Rects, 2, "the background, and a bar for the one headline result")

	_, err = read(strings.NewReader("FAIL\n"))
	require.Error(t, err)
}
