package view

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// After so many pages with nothing for this shard, the search goes on in pages of at least searchLimit.
const (
	smallPages  = 32
	searchLimit = 500
)

// filterList returns the first page that has something for this shard, or else the last, since many clients take an
// empty page for the end.
func filterList(query url.Values, fetch func() (*http.Response, error), keep wire.Keep) (*http.Response, error) {
	for pages := 1; ; pages++ {
		resp, err := fetch()
		if err != nil || resp.StatusCode != http.StatusOK {
			return resp, err
		}
		token, err := filterPage(resp, keep)
		if err != nil {
			return nil, err
		}
		if token == "" {
			return resp, nil
		}
		query.Set("continue", token)
		query.Del("resourceVersion")
		query.Del("resourceVersionMatch")
		if limit, err := strconv.Atoi(query.Get("limit")); err == nil && pages == smallPages {
			query.Set("limit", strconv.Itoa(max(limit, searchLimit)))
		}
	}
}

// filterPage replaces the response's body by one that is filtered as it is read. If the page turns out to be one to skip,
// it closes the response and returns the token of the next.
func filterPage(resp *http.Response, keep wire.Keep) (next string, err error) {
	source := resp.Body
	format, body, err := request.Open(resp)
	if err != nil {
		_ = source.Close()
		return "", err
	}
	var page wire.Page
	reader, writer := io.Pipe()
	go func() {
		var err error
		page, err = wire.FilterList(writer, body, format, keep)
		_ = source.Close()
		writer.CloseWithError(err)
	}()
	filtered := bufio.NewReader(reader)
	if _, err := filtered.Peek(1); errors.Is(err, io.EOF) {
		return page.Continue, nil // FilterList writes nothing of a page that it skips.
	} else if err != nil {
		return "", err
	}
	resp.Body = request.Body{Reader: filtered, Closer: reader}
	return "", nil
}
