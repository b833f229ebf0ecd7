package signature

import (
	"bufio"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

// expectAt verifies at a time in the past, when a nonce store would refuse to record.
func (f *fixture) expectAt(t *testing.T, want string, r *http.Request, now int64) Report {
	t.Helper()
	f.Nonce = NonceIgnore
	v, reports := f.check(&described{Request: Request{HTTP: r, Now: time.Unix(now, 0)}, Message: httpsig.Received(r, "https")})
	if outcome(v) != want {
		t.Errorf("got %+v, want %s", v, want)
	}
	return reports[0]
}

func TestDraftVectors(t *testing.T) {
	vectors := testenv.JSONVector[struct {
		Keys map[string]struct {
			JWK json.RawMessage `json:"public_jwk"`
		}
		Requests []struct {
			Name, Key string
			Valid     bool
			Breaks    []string
			Expires   int64
			At        int64  `json:"verify_at"`
			Agent     string `json:"agent_url"`
			Base      string `json:"signature_base"`
			Message   struct{ Raw string }
		}
	}](t, "webbotauth.json")
	for _, v := range vectors.Requests {
		t.Run(v.Name, func(t *testing.T) {
			f, jwk := newFixture(), string(vectors.Keys[v.Key].JWK)
			r := testbot.Must(http.ReadRequest(bufio.NewReader(strings.NewReader(v.Message.Raw))))
			if slices.Contains(v.Breaks, "no_signature_agent") {
				f.expectAt(t, "unknown_key", r, v.At)
				f.pin("pinned", jwk)
			} else {
				f.list("listed", v.Agent, jwk)
			}
			if slices.Contains(v.Breaks, "lifetime_over_24h") {
				f.expectAt(t, "lifetime_too_long", r, v.At)
				f.MaxLifetime = 101 * 365 * 24 * time.Hour
			}
			f.expectAt(t, "test_key", r, v.At)
			f.AllowTestKeys = true
			if report := f.expectAt(t, "verified", r, v.At); report.Base != v.Base || !v.Valid {
				t.Errorf("got base %q, want %q", report.Base, v.Base)
			}
			f.expectAt(t, "expired", r, v.Expires+61)
		})
	}
}

func TestCapturedRequests(t *testing.T) {
	directories := testenv.JSONVector[[]struct{ ID, URL, Body string }](t, "directories.json")
	for _, v := range testenv.JSONVector[[]struct {
		ID      string
		Now     int64
		Base    string `json:"signature_base"`
		Request struct {
			Method, URL string
			Headers     map[string]string
		}
	}](t, "captured-requests.json") {
		f := newFixture()
		for _, d := range directories {
			f.list(d.ID, d.URL, d.Body)
		}
		r := testbot.Must(http.NewRequestWithContext(t.Context(), v.Request.Method, v.Request.URL, nil))
		for name, value := range v.Request.Headers {
			r.Header.Set(name, value)
		}
		if report := f.expectAt(t, "verified", r, v.Now); report.Base != v.Base || report.Name != v.ID {
			t.Errorf("got %+v", report)
		}
		r.Host = "other.example"
		f.expectAt(t, "bad_signature", r, v.Now)
	}
}
