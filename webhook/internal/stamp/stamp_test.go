package stamp_test

import (
	"encoding/json"
	"fmt"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/webhook/internal/stamp"
)

func TestStamp(t *testing.T) {
	byNamespace := fmt.Sprintf(`%q:"%d"`, ownership.NamespaceSlotLabel, ownership.Slot("team"))
	byName := fmt.Sprintf(`%q:"%d"`, ownership.NameSlotLabel, ownership.Slot("a"))
	for name, tt := range map[string]struct {
		handler admission.Handler
		in      string
		want    string // empty means no patch
	}{
		"no labels":                  {stamp.Namespace(), `{"name":"a"}`, `{"name":"a","labels":{` + byNamespace + `}}`},
		"null labels":                {stamp.Namespace(), `{"labels":null}`, `{"labels":{` + byNamespace + `}}`},
		"other labels":               {stamp.Namespace(), `{"labels":{` + byName + `}}`, `{"labels":{` + byName + `,` + byNamespace + `}}`},
		"wrong label":                {stamp.Namespace(), `{"labels":{"ctrlmesh.dev/namespace-slot":"x"}}`, `{"labels":{` + byNamespace + `}}`},
		"right label":                {stamp.Namespace(), `{"labels":{` + byNamespace + `}}`, ""},
		"by name":                    {stamp.Name(), `{"name":"a","labels":{}}`, `{"name":"a","labels":{` + byName + `}}`},
		"unknown name":               {stamp.Name(), `{"generateName":"a"}`, ""},
		"unknown name, copy":         {stamp.Name(), `{"generateName":"a","labels":{` + byName + `}}`, `{"generateName":"a","labels":{}}`},
		"a controller's copy":        {stamp.Name(), `{"generateName":"a","labels":{` + byName + `},"ownerReferences":[{"controller":true}]}`, ""},
		"a controller's copy, named": {stamp.Name(), `{"name":"b","labels":{` + byName + `},"ownerReferences":[{"controller":true}]}`, ""},
		"no metadata":                {stamp.Namespace(), `null`, ""},
		"unreadable metadata":        {stamp.Name(), `{"name":1}`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			var req admission.Request
			req.Namespace = "team"
			req.Object.Raw = []byte(`{"future":1,"metadata":` + tt.in + `}`)
			response := tt.handler.Handle(t.Context(), req)
			require.True(t, response.Allowed)
			if tt.want == "" {
				require.Empty(t, response.Patches)
				return
			}
			data, err := json.Marshal(response.Patches)
			require.NoError(t, err)
			patch, err := jsonpatch.DecodePatch(data)
			require.NoError(t, err)
			got, err := patch.Apply(req.Object.Raw)
			require.NoError(t, err)
			require.JSONEq(t, `{"future":1,"metadata":`+tt.want+`}`, string(got))
		})
	}
}
