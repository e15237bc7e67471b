package dryrun

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"path"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

const (
	jsonType     = "application/json"
	metadataList = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
	// attempts is how often a dry run is repeated because the stored object changed before it could be compared.
	attempts = 3
)

func objectOf(info *request.Info) preview.Object {
	object := preview.Object{Resource: info.GroupResource().String(), Namespace: info.ObjectNamespace(), Name: info.Name}
	if info.Verb == request.Create && info.Name == "" {
		meta, _ := wire.ObjectMeta(info.ContentType, info.Body) // The apiserver will say what is wrong with it.
		object.Name = cmp.Or(meta.Name, meta.GenerateName+"*")
	}
	return object
}

// answer is a whole response.
type answer struct {
	*http.Response
	body []byte
}

func send(r *http.Request, next http.RoundTripper) (answer, error) {
	if r.GetBody != nil {
		r.Body, _ = r.GetBody() // It reads from memory.
	}
	resp, err := next.RoundTrip(r)
	if err != nil {
		return answer{}, err
	}
	body, err := request.ReadAll(resp)
	return answer{resp, body}, err
}

func resourceVersion(object []byte) string {
	var partial metav1.PartialObjectMetadata
	_ = json.Unmarshal(object, &partial) // What is no object has no version.
	return partial.ResourceVersion
}

// tryWrite sends a dry run, and notes how its result differs from the stored object.
func (c *Copy) tryWrite(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	info := request.From(r.Context())
	finding := preview.Finding{Object: objectOf(info)}
	for attempt := 1; ; attempt++ {
		result, err := send(r, next)
		switch {
		case err != nil || info.DryRun:
			return result.Response, err
		case result.StatusCode == http.StatusCreated:
			finding.Action = preview.Create
		case result.StatusCode != http.StatusOK:
			finding.Action, finding.Message = preview.Fail, failure(info, result)
		default:
			stored, err := readStored(r, next)
			if err != nil {
				return nil, err
			}
			if stored != nil && resourceVersion(stored) != resourceVersion(result.body) && attempt < attempts {
				continue
			}
			finding.Action = preview.Change
			if stored == nil {
				finding.Message = "the operator may not read the stored object, so the difference is unknown"
			} else if finding.Fields, err = c.diff(stored, result.body, isSecret(info)); err != nil {
				return nil, err
			}
		}
		if finding.Action == preview.Create || finding.Message != "" || len(finding.Fields) > 0 {
			c.journal.add(finding)
		}
		return result.Response, nil
	}
}

func isSecret(info *request.Info) bool { return info.APIGroup == "" && info.Resource == "secrets" }

// failure words the apiserver's refusal, or returns "" for one that says nothing about the operator: a conflict with the
// live one, a busy apiserver, or a missing object, which may be one that an earlier dry run would have made.
func failure(info *request.Info, result answer) string {
	var status metav1.Status
	_ = json.Unmarshal(result.body, &status) // The code says enough.
	switch {
	case status.Reason == metav1.StatusReasonAlreadyExists:
		return "it exists already, and this copy does not seem to see it"
	case result.StatusCode == http.StatusConflict, result.StatusCode == http.StatusNotFound, result.StatusCode == http.StatusTooManyRequests:
		return ""
	case isSecret(info) || status.Message == "": // The message may quote a value.
		return fmt.Sprintf("%d %s", result.StatusCode, status.Reason)
	}
	return status.Message
}

// readStored returns the object that a write is for, with the operator's own credentials, or nil if those cannot read it.
func readStored(r *http.Request, next http.RoundTripper) ([]byte, error) {
	info := request.From(r.Context())
	get := request.NewLookup(r, info.Name, nil, jsonType)
	if info.Subresource == "scale" {
		get.URL.Path = path.Join(get.URL.Path, info.Subresource)
	}
	stored, err := send(get, next)
	if err != nil || stored.StatusCode == http.StatusOK {
		return stored.body, err
	}
	// Many operators may list and watch, but not get.
	byName := url.Values{"fieldSelector": {fields.OneTermEqualSelector(metav1.ObjectNameField, info.Name).String()}}
	listed, err := send(request.NewLookup(r, "", byName, jsonType), next)
	var list struct{ Items []json.RawMessage }
	if err != nil || info.Subresource == "scale" || json.Unmarshal(listed.body, &list) != nil || len(list.Items) != 1 {
		return nil, err
	}
	return list.Items[0], nil
}

// pretendDelete notes what a delete, an eviction or a deletecollection would remove, and sends none of them: the
// apiserver ignores dryRun in the URL of a delete that has a body.
func (c *Copy) pretendDelete(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	info, query := request.From(r.Context()), url.Values{}
	for _, key := range []string{"labelSelector", "fieldSelector"} {
		query.Set(key, info.Query.Get(key))
	}
	if info.Name != "" {
		query = url.Values{"fieldSelector": {fields.OneTermEqualSelector(metav1.ObjectNameField, info.Name).String()}}
	}
	listed, err := send(request.NewLookup(r, "", query, metadataList), next)
	if err != nil {
		return nil, err
	}
	var list metav1.PartialObjectMetadataList
	if listed.StatusCode != http.StatusOK || json.Unmarshal(listed.body, &list) != nil {
		list.Items = []metav1.PartialObjectMetadata{{ObjectMeta: metav1.ObjectMeta{Namespace: info.ObjectNamespace(), Name: cmp.Or(info.Name, "*")}}}
	}
	if len(list.Items) == 0 && info.Name != "" {
		return request.Refuse(http.StatusNotFound, metav1.StatusReasonNotFound, fmt.Sprintf("%s %q not found", info.GroupResource(), info.Name)), nil
	}
	for _, item := range list.Items {
		if !info.DryRun && item.DeletionTimestamp == nil {
			c.journal.add(preview.Finding{Action: preview.Delete, Object: preview.Object{Resource: info.GroupResource().String(), Namespace: item.Namespace, Name: item.Name}})
		}
	}
	return success(), nil
}

func success() *http.Response {
	return request.Respond(http.StatusOK, jsonType, []byte(`{"kind":"Status","apiVersion":"v1","status":"Success"}`+"\n"))
}

func dropEvent(info *request.Info) *http.Response {
	return request.Respond(http.StatusOK, jsonType, fmt.Appendf(nil, `{"kind":"Event","apiVersion":%q}`, path.Join(info.APIGroup, info.APIVersion)))
}
