package audit_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/e2e/internal/audit"
)

func at(second int64) time.Time { return time.Unix(second, 0) }

func TestJudge(t *testing.T) {
	write := func(pod, namespace string, start, end int64) audit.Request {
		return audit.Request{Pod: pod, Namespace: namespace, Start: at(start), End: at(end)}
	}
	thereAndBack := []audit.Request{write("a", "x", 10, 11), write("b", "x", 20, 21), write("a", "x", 30, 31)}
	for name, test := range map[string]struct {
		writes []audit.Request
		causes []time.Time
		want   int
	}{
		"one pod's concurrent writes": {writes: []audit.Request{write("a", "x", 1, 5), write("a", "x", 2, 3)}},
		"different units":             {writes: []audit.Request{write("a", "x", 1, 5), write("b", "y", 2, 3)}},
		"handover, logged backwards":  {writes: []audit.Request{write("b", "x", 3, 4), write("a", "x", 1, 2)}},
		"overlap":                     {writes: []audit.Request{write("a", "x", 1, 3), write("b", "x", 2, 4)}, causes: []time.Time{at(2)}, want: 1},
		"overlap with an older write": {writes: []audit.Request{write("a", "x", 1, 9), write("a", "x", 2, 3), write("b", "x", 5, 6)}, want: 1},
		"return without cause":        {writes: thereAndBack, want: 1},
		"return with cause":           {writes: thereAndBack, causes: []time.Time{at(25)}},
		"causes at the wrong times":   {writes: thereAndBack, causes: []time.Time{at(5), at(35)}, want: 1},
		"one cause for two returns":   {writes: append(thereAndBack[:3:3], write("b", "x", 40, 41)), causes: []time.Time{at(25)}, want: 1},
	} {
		t.Run(name, func(t *testing.T) {
			require.Len(t, audit.Judge(test.writes, audit.ByNamespace, test.causes...), test.want)
		})
	}
}

func TestReadLeavesAnUnfinishedLine(t *testing.T) {
	whole := `{"stage":"ResponseComplete","verb":"patch","user":{"username":"u","extra":{"authentication.kubernetes.io/pod-name":["p"]}},` +
		`"objectRef":{"apiGroup":"g","resource":"r","namespace":"n"},"responseStatus":{"code":200}}` + "\n" +
		`{"stage":"ResponseComplete","verb":"watch"}` + "\n"
	requests, size, err := audit.Read(strings.NewReader(whole + `{"stage":"Resp`))
	require.NoError(t, err)
	require.EqualValues(t, len(whole), size)
	require.Equal(t, []audit.Request{{User: "u", Pod: "p", Verb: "patch", Group: "g", Resource: "r", Namespace: "n", Code: 200}}, requests)
}
