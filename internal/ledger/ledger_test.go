package ledger

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// stored is a ledger of format 1, with every sharding field. Each later release has to open it whole.
const stored = `{"version":1,"pods":{"u1":{"name":"op-a","epoch":7,"config":"op","shard":"0","view":"old","grant":["old","new"],"held":[["old"]],` +
	`"unknown":true,"since":"2026-01-01T00:00:00Z","leaving":true,"evict":true,"admitted":true,"displaced":true,"quietAt":"2026-01-01T00:02:00Z"},` +
	`"u2":{"name":"op-b","epoch":8,"wait":true}},"layouts":{` +
	`"new":{"lock":{"kind":"Lease","namespace":"ops","name":"leader"},"resources":[{"resource":"pods"},{"group":"g","resource":"widgets","byName":true,"readAll":true,` +
	`"write":"Primary","shared":["ops"],"label":"ctrlmesh.dev/name-slot"}],"shards":[{"name":"big","namespaces":["acme"],"podSelector":"size=large"},{"name":"0","namespaces":["dev-*"],"slots":"AAH/"}]},` +
	`"old":{"lock":{"kind":"None"},"resources":[{"resource":"pods"}],"shards":[{"name":"0","namespaces":["acme","dev-1"]}]}},` +
	`"configs":{"op":{"selector":"app=op","layout":"new","next":"old","nextSince":"2026-01-01T00:00:00Z","claims":[{"lock":{"kind":"Lease","namespace":"ops","name":"leader"},"term":5}],` +
	`"unevenSince":"2026-01-01T00:00:00Z","rollouts":{"StatefulSet/op":{"revision":"b","stable":"a","accepts":{"0":["a","b"]},"shard":"0","since":"2026-01-01T00:00:00Z",` +
	`"leaderlessSince":"2026-01-01T00:00:00Z","soakSince":"2026-01-01T00:00:00Z","halted":"why","retry":true,"pins":{"op-1":"b"}}}}}}`

func TestFormat1OpensWhole(t *testing.T) {
	doc, err := Decode(stored)
	require.NoError(t, err)
	again, err := doc.Encode()
	require.NoError(t, err)
	require.JSONEq(t, strings.Replace(stored, "{", fmt.Sprintf(`{"protocol":%d,`, CurrentProtocol), 1), again)
	require.Equal(t, []uint8{0, 1, 255}, doc.Layouts["new"].Shard("0").Slots)
	require.Equal(t, []string{"a", "b", ""}, []string{doc.PinnedRevision("op", "op-0"), doc.PinnedRevision("op", "op-1"), doc.PinnedRevision("other", "other-0")})
}

func TestGrantIsTheIntersectionOfItsLayouts(t *testing.T) {
	doc, err := Decode(stored)
	require.NoError(t, err)
	access, pods := doc.Access(doc.Pods["u1"]), schema.GroupResource{Resource: "pods"}
	require.True(t, access.MayWrite(pods, ownership.Object{Namespace: "dev-1", Name: "x"}))
	require.False(t, access.MayWrite(pods, ownership.Object{Namespace: "acme", Name: "x"}), "lost")
	require.False(t, access.MayWrite(pods, ownership.Object{Namespace: "dev-2", Name: "x"}), "not gained yet")
	require.False(t, access.Revoked().MayWrite(pods, ownership.Object{Namespace: "dev-1", Name: "x"}))
	require.True(t, access.Revoked().Fenced(schema.GroupResource{Group: "g", Resource: "widgets"}), "a resource that becomes sharded is fenced in old pods too")
	require.False(t, access.Fenced(schema.GroupResource{Resource: "secrets"}))
	require.Nil(t, doc.Access(doc.Pods["u2"]))
}

func TestDecode(t *testing.T) {
	_, err := Decode(`{"version":1,"fromANewerRelease":true}`)
	require.NoError(t, err)
	for document, want := range map[string]string{
		``:                                "read the ledger",
		`{"version":2}`:                   "format 2",
		`{"version":1,"pods":{"u":null}}`: `pod "u" is empty`,
		`{"version":1,"pods":{"u":{"view":"x"}}}`: `layout "x" is referred to but missing`,
	} {
		_, err := Decode(document)
		require.ErrorContains(t, err, want)
	}
}

func TestEncodeRefusesWhatAConfigMapCannotHold(t *testing.T) {
	_, err := (&Ledger{Pods: map[string]*Pod{"u": {Name: strings.Repeat("x", MaxBytes)}}}).Encode()
	require.ErrorContains(t, err, "more namespaces")
}

func FuzzDecode(f *testing.F) {
	f.Add(stored)
	f.Fuzz(func(t *testing.T, document string) {
		doc, err := Decode(document)
		if err != nil {
			return
		}
		for _, pod := range doc.Pods {
			require.Equal(t, pod.View != "", doc.Access(pod) != nil)
		}
	})
}
