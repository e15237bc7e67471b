// Package prometheus runs the queries of rollout checks. It does so in the background, so that a slow Prometheus holds up
// no handover.
package prometheus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/prometheus/client_golang/api"
	v1 "github.com/prometheus/client_golang/api/prometheus/v1"
	prom "github.com/prometheus/common/model"
	"k8s.io/client-go/transport"

	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

const (
	timeout = 10 * time.Second
	// maxSeries is what Prometheus is asked to return at most. A query with that many has no answer.
	maxSeries = 1000
)

// Client is safe for concurrent use.
type Client struct {
	// api is nil if no address was given.
	api v1.API

	mu      sync.Mutex
	queries map[string]map[string]*query // by namespace and text
}

type query struct {
	answer  model.Answer
	running bool
}

// Options say how to reach Prometheus. Without a URL, no query has an answer.
type Options struct {
	URL string
	// TokenFile holds a bearer token, and is read again when that changes. CAFile holds the CA of the server's certificate.
	TokenFile, CAFile string
}

// New fails if a file cannot be read.
func New(options Options) (*Client, error) {
	c := &Client{queries: map[string]map[string]*query{}}
	if options == (Options{}) {
		return c, nil
	}
	if parsed, err := url.Parse(options.URL); err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Host == "" {
		return nil, errors.New("the address of Prometheus must be a URL such as http://prometheus.monitoring:9090")
	}
	authorized, err := transport.New(&transport.Config{BearerTokenFile: options.TokenFile, TLS: transport.TLSConfig{CAFile: options.CAFile}})
	if err != nil {
		return nil, fmt.Errorf("read Prometheus's token or CA: %w", err)
	}
	httpClient := &http.Client{Transport: authorized}
	if options.TokenFile != "" { // It would go along to wherever a redirect leads.
		httpClient.CheckRedirect = func(*http.Request, []*http.Request) error { return errors.New("it redirects: give its final address") }
	}
	client, err := api.NewClient(api.Config{Address: options.URL, Client: httpClient})
	c.api = v1.NewAPI(client)
	return c, err
}

// Ask sets a namespace's queries, and starts those whose answers are old.
func (c *Client) Ask(namespace string, texts []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wanted := map[string]*query{}
	for _, text := range texts {
		q := cmp.Or(wanted[text], c.queries[namespace][text], &query{})
		if wanted[text] = q; !q.running && time.Since(q.answer.At) >= model.QueryEvery/2 {
			q.running = true
			go c.run(text, q)
		}
	}
	if c.queries[namespace] = wanted; len(wanted) == 0 {
		delete(c.queries, namespace)
	}
}

// Answers returns the latest, by query.
func (c *Client) Answers(namespace string) map[string]model.Answer {
	c.mu.Lock()
	defer c.mu.Unlock()
	answers := map[string]model.Answer{}
	for text, q := range c.queries[namespace] {
		if !q.answer.At.IsZero() {
			answers[text] = q.answer
		}
	}
	return answers
}

func (c *Client) run(text string, q *query) {
	answer := model.Answer{At: time.Now()}
	var err error
	if answer.Value, err = c.highest(text); err != nil {
		answer.Problem = fmt.Sprintf("%.300s", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	q.answer, q.running = answer, false
}

func (c *Client) highest(text string) (float64, error) {
	if c.api == nil {
		return 0, errors.New("the manager has no --prometheus-url")
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	result, warnings, err := c.api.Query(ctx, text, time.Time{}, v1.WithLimit(maxSeries))
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return 0, failure.Err // The URL may hold a password, and this goes into a tenant's status.
	} else if err != nil {
		return 0, err
	}
	if len(warnings) > 0 {
		return 0, errors.New("its answer may be partial: " + warnings[0])
	}
	samples, isVector := result.(prom.Vector)
	if scalar, ok := result.(*prom.Scalar); ok {
		samples = prom.Vector{{Value: scalar.Value}}
	} else if !isVector || len(samples) >= maxSeries {
		return 0, fmt.Errorf("it must give a number or fewer than %d series of one value each: wrap it in sum() or max()", maxSeries)
	}
	if len(samples) == 0 {
		return 0, errors.New("it returned no number; if that is as it should be, add `or vector(0)`")
	}
	highest := math.Inf(-1)
	for _, sample := range samples {
		// The series that is no number may be the one of the pod that has failed.
		if math.IsNaN(float64(sample.Value)) || sample.Histogram != nil {
			return 0, errors.New("one of its series is no number, as a ratio of nothing is; sum over the pods before you divide")
		}
		highest = max(highest, float64(sample.Value))
	}
	return highest, nil
}
