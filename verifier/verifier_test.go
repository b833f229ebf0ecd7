package verifier_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// keySets answers fetches from memory, with the key set for each host.
type keySets map[string]string

func (sets keySets) RoundTrip(r *http.Request) (*http.Response, error) {
	set, ok := sets[r.URL.Host]
	if !ok {
		set = sets["*"]
	}
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(set))}, nil
}

func newStore(t testing.TB, config verifier.StoreConfig) *verifier.Store {
	if config.Transport == nil {
		config.Transport = keySets{}
	}
	config.Logger = slog.New(slog.DiscardHandler)
	store := testbot.Must(verifier.NewStore(config))
	t.Cleanup(func() { store.Close() })
	return store
}

func newVerifier(t testing.TB, config verifier.Config) *verifier.Verifier {
	config.Hosts = append(config.Hosts, "site.example")
	if config.Store == nil {
		config.Store = newStore(t, verifier.StoreConfig{})
	}
	return testbot.Must(verifier.New(config))
}

// newRequest comes over TLS from 192.0.2.1.
func newRequest(method string, header ...string) *http.Request {
	r := httptest.NewRequestWithContext(context.Background(), method, "https://site.example/page", nil)
	for i := 0; i < len(header); i += 2 {
		r.Header.Add(header[i], header[i+1])
	}
	return r
}

// summary has the reason, or else the name and the method.
func summary(v verifier.Verdict) string {
	return strings.Join(strings.Fields(fmt.Sprint(v.Reason, " ", v.Name, " ", v.Method)), " ")
}

func expect(t *testing.T, got verifier.Verdict, want string) {
	t.Helper()
	if summary(got) != want {
		t.Errorf("got %+v, want %q", got, want)
	}
}

func writeFile(t testing.TB, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestNoZeroValueIsUnsafe(t *testing.T) {
	_, err := verifier.New(verifier.Config{})
	if mistake, ok := errors.AsType[*verifier.ConfigError](err); !ok || mistake.Option != "hosts" {
		t.Errorf("a config without hosts gives %v", err)
	}
	if verdict := verifier.FromContext(t.Context()); verdict.Verified() || verdict.Status() != verifier.Unsigned {
		t.Errorf("without middleware the verdict is %+v", verdict)
	}
}

func TestHostsAndTransport(t *testing.T) {
	key := testbot.NewKey()
	v := newVerifier(t, verifier.Config{
		Hosts: []string{"*.shop.example"}, Bots: []verifier.Bot{{Name: "bot", Keys: key.JWK()}},
		TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
	})
	for _, test := range []struct{ url, peer, want string }{
		{"https://site.example/", "192.0.2.1", "bot signature"},
		{"https://site.example:8443/", "192.0.2.1", "bot signature"},
		{"https://a.shop.example/", "192.0.2.1", "bot signature"},
		{"https://shop.example/", "192.0.2.1", "unknown_authority"},
		{"https://a.b.shop.example/", "192.0.2.1", "unknown_authority"},
		{"https://localhost/", "192.0.2.1", "unknown_authority"},
		{"http://localhost/", "127.0.0.1", "bot signature"},
		{"http://site.example/", "192.0.2.1", "insecure_transport"},
		{"http://site.example/", "10.1.1.1", "bot signature"},
	} {
		r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, test.url, nil)
		r.RemoteAddr = test.peer + ":1"
		if got := v.Verify(testbot.NewSignature(key, "").Apply(r)); summary(got) != test.want {
			t.Errorf("%s from %s: got %+v, want %s", test.url, test.peer, got, test.want)
		}
	}
}

func TestSeveralSignatures(t *testing.T) {
	key, stranger := testbot.NewKey(), testbot.NewKey()
	v := newVerifier(t, verifier.Config{
		Bots: []verifier.Bot{{Name: "bot", URL: "https://bot.example"}}, Discover: true,
		Store: newStore(t, verifier.StoreConfig{Transport: keySets{"bot.example": key.JWK(), "*": stranger.JWK()}}),
	})
	sign := func(kinds string) *http.Request {
		r := newRequest(http.MethodPost)
		for i, kind := range strings.Fields(kinds) {
			label, key, url := fmt.Sprint("s", i), key, `"https://bot.example"`
			if kind == "unnamed" {
				key, url = stranger, fmt.Sprintf(`"https://%s.example"`, label)
			}
			s := testbot.NewSignature(key, "").CoverAs(`signature-agent;key="`+label+`"`, url)
			s.Label, s.Agent = label, label+"="+url
			switch kind {
			case "forged":
				s.Key = stranger
			case "expired":
				s.Valid(-time.Hour, -time.Hour)
			case "foreign":
				s.Param("tag", "other").Raw("created", "x")
			case "broken":
				s.Cover("@authority")
			}
			s.Apply(r)
		}
		return r
	}
	const named = "bot signature bot.example"
	for kinds, want := range map[string]string{
		"unnamed named": named, "forged unnamed unnamed": "signature s1.example", "broken named": named,
		"forged expired": "bad_signature ", "expired forged": "expired ",
		"forged forged forged named": named, "forged forged forged forged named": "bad_signature ",
		"foreign foreign foreign foreign named": named,
	} {
		if got := v.Verify(sign(kinds)); summary(got)+" "+got.Domain != want {
			t.Errorf("%s: got %+v, want %s", kinds, got, want)
		}
	}

	// The second signature's nonce is spent too, so it cannot be replayed by itself.
	r := sign("named named")
	expect(t, v.Verify(r), "bot signature")
	r.Header["Signature-Input"] = r.Header["Signature-Input"][1:]
	expect(t, v.Verify(r), "replayed")
}

func TestPrecedenceAndDenial(t *testing.T) {
	ca, key, stranger := testbot.NewCA(), testbot.NewKey(), testbot.NewKey()
	leaf := ca.Issue(&x509.Certificate{DNSNames: []string{"bot.example"}}).Leaf
	foreign := testbot.NewCA().Issue(&x509.Certificate{DNSNames: []string{"bot.example"}}).Leaf
	bots := []verifier.Bot{
		{Name: "signer", Keys: key.JWK()},
		{Name: "certified", ClientCerts: []verifier.ClientCert{{CAFile: writeFile(t, ca.PEM()), SANs: []string{"bot.example"}}}},
		{Name: "crawler", URL: "https://crawler.example", UserAgents: []string{"Crawler"}, Addresses: []string{"192.0.2.1"}},
	}
	store := newStore(t, verifier.StoreConfig{Transport: keySets{"*": stranger.JWK()}})
	proofs := map[string]func(*http.Request){
		"signature": func(r *http.Request) { testbot.NewSignature(key, "").Apply(r) },
		"expired":   func(r *http.Request) { testbot.NewSignature(key, "").Valid(-time.Hour, -time.Hour).Apply(r) },
		"unnamed":   func(r *http.Request) { testbot.NewSignature(stranger, `"https://stranger.example"`).Apply(r) },
		"cert":      func(r *http.Request) { r.TLS.PeerCertificates = []*x509.Certificate{leaf} },
		"badcert":   func(r *http.Request) { r.TLS.PeerCertificates = []*x509.Certificate{foreign} },
		"claim":     func(r *http.Request) { r.Header.Set("User-Agent", "Crawler/1.0") },
		"elsewhere": func(r *http.Request) { r.RemoteAddr = "203.0.113.1:1" },
		"private":   func(r *http.Request) { r.RemoteAddr = "10.0.0.1:1" },
	}
	for _, test := range []struct{ offers, deny, want, claimed string }{
		{"", "", "", ""},
		{"signature cert claim", "", "signer signature", "signer"},
		{"unnamed cert claim", "", "certified mtls", "certified"},
		{"unnamed claim", "", "crawler address", "crawler"},
		{"expired badcert claim", "", "crawler address", "crawler"},
		{"unnamed claim elsewhere", "", "signature", "crawler"},
		{"expired badcert claim elsewhere", "", "impostor", "crawler"},
		{"expired badcert claim private", "", "expired", "certified"},
		{"badcert claim private", "", "bad_certificate", "certified"},
		{"claim private", "", "unknown_client", "crawler"},
		{"signature", "signer", "denied", "signer"},
		{"signature", key.Thumbprint, "denied", "signer"},
		{"cert", "certified", "denied", "certified"},
		{"claim", "crawler", "denied", "crawler"},
		{"claim", "https://crawler.example", "denied", "crawler"},
		{"signature cert", "signer", "certified mtls", "certified"},
	} {
		v, r := newVerifier(t, verifier.Config{Bots: bots, Discover: true, Deny: strings.Fields(test.deny), Store: store}), newRequest(http.MethodGet)
		for offer := range strings.FieldsSeq(test.offers) {
			proofs[offer](r)
		}
		if got := v.Verify(r); summary(got) != test.want || got.Claim.Name != test.claimed {
			t.Errorf("%q with deny %q: got %+v, want %q claiming %q", test.offers, test.deny, got, test.want, test.claimed)
		}
	}
}

func TestEntriesWithOneNameDescribeOneBot(t *testing.T) {
	key := testbot.NewKey()
	v := newVerifier(t, verifier.Config{Bots: []verifier.Bot{
		{Name: "bot", KeyFiles: []string{writeFile(t, key.PublicPEM())}},
		{Name: "bot", Operator: "acme", Purpose: "search", Intermediary: []string{"openai"}, MaxLifetime: time.Minute},
	}})
	got := v.Verify(testbot.NewSignature(key, "").Apply(newRequest(http.MethodGet)))
	want := verifier.Verdict{Name: "bot", Operator: "acme", Purpose: "search", KeyID: key.Thumbprint, Method: verifier.BySignature, Claim: verifier.Claim{Name: "bot"}}
	if got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got := v.Verify(testbot.NewSignature(key, "").Cover("forwarded").Apply(newRequest(http.MethodGet, "Forwarded", "for=openai"))); got.Operator != "openai" {
		t.Errorf("for an intermediary's request the verdict is %+v", got)
	}
	expect(t, v.Verify(testbot.NewSignature(key, "").Valid(0, time.Hour).Apply(newRequest(http.MethodGet))), "lifetime_too_long")
}

func TestKeyFileIsReadAgainInTheBackground(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second := testbot.NewKey(), testbot.NewKey()
		path := writeFile(t, first.PublicPEM())
		v := testbot.Must(verifier.New(verifier.Config{Hosts: []string{"site.example"}, Bots: []verifier.Bot{{Name: "bot", KeyFiles: []string{path}}}}))
		defer v.Close()
		signedBy := func(key *testbot.Key) verifier.Verdict {
			return v.Verify(testbot.NewSignature(key, "").Apply(newRequest(http.MethodGet)))
		}
		expect(t, signedBy(first), "bot signature")

		if err := os.WriteFile(path, second.PublicPEM(), 0o600); err != nil {
			t.Fatal(err)
		}
		time.Sleep(61 * time.Second)
		expect(t, signedBy(first), "unknown_key")
		expect(t, signedBy(second), "bot signature")

		if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
		time.Sleep(61 * time.Second)
		expect(t, signedBy(second), "unknown_key")

		// The file comes back with the very text that was last read.
		if err := os.WriteFile(path, second.PublicPEM(), 0o600); err != nil {
			t.Fatal(err)
		}
		time.Sleep(10 * time.Minute)
		expect(t, signedBy(second), "bot signature")
	})
}

func TestNoncesPassToTheNextStore(t *testing.T) {
	key, file := testbot.NewKey(), filepath.Join(t.TempDir(), "nonces")
	r := testbot.NewSignature(key, "").Apply(newRequest(http.MethodPost))
	verifyIn := func(store *verifier.Store) verifier.Verdict {
		return newVerifier(t, verifier.Config{Bots: []verifier.Bot{{Name: "bot", Keys: key.JWK()}}, Store: store}).Verify(r)
	}
	first := newStore(t, verifier.StoreConfig{NonceFile: file})
	expect(t, verifyIn(first), "bot signature")
	second := newStore(t, verifier.StoreConfig{NonceFile: file, Previous: first})
	expect(t, verifyIn(second), "replayed")
	if err := errors.Join(first.Close(), second.Close()); err != nil {
		t.Fatal(err)
	}
	expect(t, verifyIn(newStore(t, verifier.StoreConfig{NonceFile: file})), "replayed")
}

func TestEarlyDataProvesNothing(t *testing.T) {
	key := testbot.NewKey()
	v := newVerifier(t, verifier.Config{Nonce: verifier.NonceOnce, Bots: []verifier.Bot{
		{Name: "bot", Keys: key.JWK(), UserAgents: []string{"Crawler"}, Addresses: []string{"192.0.2.1"}},
	}})
	for want, r := range map[reason.Reason]*http.Request{
		reason.Unsupported:   testbot.NewSignature(key, "").Apply(newRequest(http.MethodGet)),
		reason.UnknownClient: newRequest(http.MethodGet, "User-Agent", "Crawler/1.0"),
	} {
		r.ProtoMajor, r.TLS = 3, &tls.ConnectionState{}
		expect(t, v.Verify(r), string(want))
		if r.TLS.HandshakeComplete = true; !v.Verify(r).Verified() {
			t.Errorf("after the handshake the request that was %s is not verified", want)
		}
	}
}

func TestMiddlewareOverTLS(t *testing.T) {
	ca := testbot.NewCA()
	bot := testbot.NewBot(ca)
	defer bot.Close()
	store := testbot.Must(verifier.NewStore(verifier.StoreConfig{CAFile: writeFile(t, ca.PEM())}))
	defer store.Close()
	v := newVerifier(t, verifier.Config{Bots: []verifier.Bot{{Name: "bot", URL: bot.URL}}, Nonce: verifier.NonceOnce, Store: store})
	// Passing the middleware twice is no replay.
	server := httptest.NewTLSServer(v.Middleware(v.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "public, max-age=60")
		fmt.Fprint(w, summary(verifier.FromContext(r.Context())))
	}))))
	defer server.Close()
	check := func(sign func(*http.Request) *http.Request, want string) {
		resp, err := server.Client().Do(sign(testbot.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil))))
		if err != nil {
			t.Error(err)
			return
		}
		defer resp.Body.Close()
		if got := string(testbot.Must(io.ReadAll(resp.Body))) + "; " + resp.Header.Get("Cache-Control"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	var requests sync.WaitGroup
	for range 16 {
		requests.Go(func() { check(bot.Signature().Apply, "bot signature; private, max-age=60") })
		requests.Go(func() { check(func(r *http.Request) *http.Request { return r }, "; public, max-age=60") })
	}
	requests.Wait()
	if fetches := bot.Fetches.Load(); fetches != 1 {
		t.Errorf("the keys were fetched %d times", fetches)
	}
}

func TestCatalogSignersUseTheirOwnDomains(t *testing.T) {
	signers := newVerifier(t, verifier.Config{Store: newStore(t, verifier.StoreConfig{Paused: true})})
	if signers.Bot("chatgpt") == nil {
		t.Error("the catalog did not load")
	}
	for _, bot := range signers.Bots() {
		if !strings.HasSuffix(bot.URL, "/.well-known/http-message-signatures-directory") || bot.UserAgents != nil || bot.ProvableByAddress() {
			t.Errorf("without Crawlers the catalog has %+v", bot)
		}
	}
}
