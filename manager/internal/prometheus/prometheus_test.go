package prometheus

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func vector(values ...string) string {
	for i, value := range values {
		values[i] = fmt.Sprintf(`{"metric":{"pod":"%d"},"value":[1,%q]}`, i, value)
	}
	return `"data":{"resultType":"vector","result":[` + strings.Join(values, ",") + `]}`
}

func TestOnlyAWholeAnswerOfNumbersIsData(t *testing.T) {
	// The server answers with what it is asked.
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer secret" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		_, _ = fmt.Fprintf(w, `{"status":"success",%s}`, r.FormValue("query"))
	}))
	defer server.Close()
	token, ca := filepath.Join(t.TempDir(), "token"), filepath.Join(t.TempDir(), "ca.crt")
	require.NoError(t, os.WriteFile(token, []byte("secret\n"), 0o600))
	require.NoError(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	ask := func(options Options, answer string) (float64, error) {
		options.URL = server.URL
		c, err := New(options)
		require.NoError(t, err)
		return c.highest(answer)
	}

	value, err := ask(Options{TokenFile: token, CAFile: ca}, vector("1", "3", "2"))
	require.NoError(t, err)
	require.EqualValues(t, 3, value)
	for answer, want := range map[string]string{
		vector():           "no number",
		vector("NaN"):      "no number",
		vector("0", "NaN"): "no number",
		`"data":{"resultType":"scalar","result":[1,"NaN"]}`: "no number",
		vector("0") + `,"warnings":["a store is down"]`:     "may be partial: a store is down",
	} {
		_, err := ask(Options{TokenFile: token, CAFile: ca}, answer)
		require.ErrorContains(t, err, want, answer)
	}
	_, err = ask(Options{CAFile: ca}, vector("1"))
	require.ErrorContains(t, err, "401")
	_, err = ask(Options{TokenFile: token}, vector("1"))
	require.ErrorContains(t, err, "unknown authority")
	_, err = New(Options{URL: server.URL, TokenFile: token + "-missing"})
	require.ErrorContains(t, err, "token-missing")
}
