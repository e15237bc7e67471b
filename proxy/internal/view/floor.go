package view

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/upstream"
)

// raiseToFloor makes a read that starts afresh consistent, if it would accept a state from below the floor: the
// watch that follows it would be refused, and on a quiet resource that would go on for ever. It returns false
// for a read that goes on from such a state.
func raiseToFloor(query url.Values, watch bool, floor uint64) bool {
	if floor == 0 {
		return true
	}
	if token := query.Get("continue"); token != "" {
		version := continuedVersion(token)
		return version <= 0 || uint64(version) >= floor
	}
	version, err := strconv.ParseUint(query.Get("resourceVersion"), 10, 64)
	if err != nil || version >= floor {
		return true // None is a consistent read already, and a bad one is for the apiserver to refuse.
	}
	if watch && version != 0 && !isTrue(query["sendInitialEvents"]) {
		return false
	}
	if !watch {
		if query.Get("resourceVersionMatch") == string(metav1.ResourceVersionMatchExact) {
			return false
		}
		query.Del("resourceVersionMatch")
	}
	query.Del("resourceVersion")
	return true
}

// isTrue reads a boolean parameter as the apiserver does.
func isTrue(values []string) bool {
	return len(values) > 0 && values[0] != "0" && !strings.EqualFold(values[0], "false")
}

// continuedVersion returns the resourceVersion in a continue token, or 0.
func continuedVersion(token string) int64 {
	var content struct {
		Version int64 `json:"rv"`
	}
	if text, err := base64.RawURLEncoding.DecodeString(token); err == nil {
		_ = json.Unmarshal(text, &content) // A token of another kind is the apiserver's to judge.
	}
	return content.Version
}

func refuseExpired(w http.ResponseWriter, r *http.Request, info *request.Info) {
	const message = "too old resource version: this pod's shard may have changed since, so it must list again"
	if info.IsWatch() {
		upstream.Expire(w, r, message)
		return
	}
	request.Fail(w, http.StatusGone, metav1.StatusReasonExpired, "ctrlmesh: "+message)
}
