package signer_test

import (
	"crypto/ed25519"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/signer"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

var (
	key = testbot.NewKey()
	ca  = testbot.NewCA()
)

func newRequest(t testing.TB, method, url string, body io.Reader) *http.Request {
	return testbot.Must(http.NewRequestWithContext(t.Context(), method, url, body))
}

// site starts a server that fails the test for any request that is not verified, and then calls next.
func site(t *testing.T, protocol string, next http.HandlerFunc) string {
	v := testbot.Must(verifier.New(verifier.Config{
		Hosts: []string{"127.0.0.1"}, Nonce: verifier.NonceOnce, Bots: []verifier.Bot{{Name: "bot", Keys: key.JWK()}},
	}))
	t.Cleanup(func() { v.Close() })
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		verdict := v.Verify(r)
		if !verdict.Verified() || r.Proto != protocol {
			t.Errorf("%s %s %s: %+v", r.Method, r.URL, r.Proto, verdict)
		}
		next(w, r)
	}))
	server.EnableHTTP2 = protocol == "HTTP/2.0"
	server.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Server("127.0.0.1")}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL
}

func newClient(t *testing.T, components ...string) *http.Client {
	base := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: ca.Pool()}, ForceAttemptHTTP2: true}
	t.Cleanup(base.CloseIdleConnections)
	s := testbot.Must(signer.New(signer.Config{Key: key.Private, Agent: "https://bot.test", Components: components}))
	return &http.Client{Transport: s.Transport(base)}
}

func send(t *testing.T, client *http.Client, r *http.Request) string {
	t.Helper()
	resp, err := client.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	return string(testbot.Must(io.ReadAll(resp.Body)))
}

func echo(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(testbot.Must(io.ReadAll(r.Body))) }

func TestEachRedirectIsSignedForItsHost(t *testing.T) {
	second := site(t, "HTTP/2.0", echo)
	first := site(t, "HTTP/1.1", http.RedirectHandler(second+"/moved?a=b", http.StatusTemporaryRedirect).ServeHTTP)
	r := newRequest(t, http.MethodPost, first, strings.NewReader("body"))
	if got := send(t, newClient(t, "@method", "@target-uri", "content-digest", "content-length"), r); got != "body" {
		t.Errorf("the second site got %q", got)
	}
	if len(r.Header) != 0 {
		t.Errorf("the caller's request was changed: %v", r.Header)
	}
}

func TestStreamedBodyArrivesWhole(t *testing.T) {
	body := strings.Repeat("0123456789", 20_000)
	r := newRequest(t, http.MethodPut, site(t, "HTTP/1.1", echo), io.MultiReader(strings.NewReader(body)))
	if got := send(t, newClient(t, "content-digest"), r); got != body {
		t.Errorf("got %d of %d bytes", len(got), len(body))
	}
}

func TestRawTargetIsSentPercentEncoded(t *testing.T) {
	for _, protocol := range []string{"HTTP/1.1", "HTTP/2.0"} {
		url := site(t, protocol, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RequestURI) })
		client := newClient(t, "@path", "@query", "@target-uri")
		for target, want := range map[string]string{
			"/?q=café":              "/?q=caf%C3%A9",
			"/a%2Fb/é?a b=%zz|\xff": "/a%2Fb/%C3%A9?a%20b=%zz|%FF",
			"/?q=caf%c3%a9":         "/?q=caf%c3%a9",
		} {
			r := newRequest(t, http.MethodGet, url+target, nil)
			before := *r.URL
			if got := send(t, client, r); got != want || *r.URL != before {
				t.Errorf("%s %q: the site got %q, want %q; the caller's URL is now %s", protocol, target, got, want, r.URL)
			}
		}
	}
}

func TestAnyQueryCanBeCoveredAndKeepsItsMeaning(t *testing.T) {
	s := testbot.Must(signer.New(signer.Config{Key: key.Private, Components: []string{"@query"}}))
	rapid.Check(t, func(rt *rapid.T) {
		query := rapid.StringMatching(`[^\x00-\x1f\x7f%#]*`).Draw(rt, "query")
		r := newRequest(t, http.MethodGet, "https://a.test/?"+query, nil)
		if err := s.Sign(r); err != nil {
			rt.Fatal(err)
		}
		if got := testbot.Must(url.PathUnescape(r.URL.RawQuery)); got != query {
			rt.Fatalf("the query now means %q", got)
		}
	})
}

func TestSilentRetryIsNoReplay(t *testing.T) {
	var requests atomic.Int32
	url := site(t, "HTTP/1.1", func(http.ResponseWriter, *http.Request) {
		if requests.Add(1) == 2 {
			panic(http.ErrAbortHandler) // on a reused connection, so net/http tries again
		}
	})
	client := newClient(t)
	send(t, client, newRequest(t, http.MethodGet, url, nil))
	send(t, client, newRequest(t, http.MethodGet, url, nil))
	if n := requests.Load(); n != 3 {
		t.Errorf("the site got %d requests, want 3", n)
	}
}

func TestMistakes(t *testing.T) {
	for want, config := range map[string]signer.Config{
		"a key is required":           {},
		"needs an Ed25519 key":        {Key: testbot.NewKeyFor(httpsig.ECDSAP256).Private},
		"only for responses":          {Key: key.Private, Components: []string{"@status"}},
		"changes after signing":       {Key: key.Private, Components: []string{"Connection"}},
		`"user-agent": covered but`:   {Key: key.Private, Components: []string{"user-agent"}},
		`"accept-encoding": covered`:  {Key: key.Private, Components: []string{"accept-encoding"}},
		"the body exceeds the 64 MiB": {Key: key.Private, Components: []string{"content-digest"}},
	} {
		s, err := signer.New(config)
		if err == nil {
			r := newRequest(t, http.MethodPost, "https://a.test/", endless{})
			r.Header.Set("User-Agent", "")
			err = s.Sign(r)
		}
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

type discard struct{}

func (discard) RoundTrip(*http.Request) (*http.Response, error) { return nil, nil }

// BenchmarkTransport takes turns between all that the transport adds to a request and one bare
// signature, so that their ratio holds on a busy machine.
func BenchmarkTransport(b *testing.B) {
	for _, profile := range []signer.Profile{signer.Cloudflare, signer.IETF} {
		b.Run(string(profile), func(b *testing.B) {
			transport := testbot.Must(signer.New(signer.Config{Key: key.Private, Agent: "https://bot.test", Profile: profile})).Transport(discard{})
			r, message := newRequest(b, http.MethodGet, "https://a.test/page", nil), make([]byte, 320)
			r.Header = http.Header{"User-Agent": {"bot"}, "Accept": {"*/*"}}
			var signing, bare time.Duration
			for b.Loop() {
				start := time.Now()
				if _, err := transport.RoundTrip(r); err != nil { //nolint:bodyclose // there is no response
					b.Fatal(err)
				}
				middle := time.Now()
				ed25519.Sign(key.Private.(ed25519.PrivateKey), message)
				signing, bare = signing+middle.Sub(start), bare+time.Since(middle)
			}
			b.ReportMetric(float64(signing)/float64(b.N), "ns/op")
			b.ReportMetric(float64(signing)/float64(bare), "x-ed25519.Sign")
		})
	}
}
