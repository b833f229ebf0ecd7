package verifier_test

import (
	"crypto/sha256"
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// trustsPeer has the address that newRequest comes from.
var trustsPeer = []netip.Prefix{netip.MustParsePrefix("192.0.2.1/32")}

func TestClaimsThatAnAddressCannotSettle(t *testing.T) {
	here, elsewhere := []string{"192.0.2.1"}, []string{"203.0.113.5"}
	for _, test := range []struct {
		name   string
		bot    verifier.Bot
		config verifier.Config
		want   string
	}{
		{"a listed address", verifier.Bot{Addresses: here}, verifier.Config{}, "crawler address"},
		{"no addresses", verifier.Bot{}, verifier.Config{}, "unverifiable"},
		{"other senders", verifier.Bot{Addresses: elsewhere, OtherSenders: true}, verifier.Config{}, "unverifiable"},
		{"required components", verifier.Bot{Addresses: here}, verifier.Config{RequireComponents: []string{"@path"}}, "unverifiable"},
		{"a nonce that the site requires", verifier.Bot{Addresses: here}, verifier.Config{Nonce: verifier.NonceRequired}, "unverifiable"},
		{"a nonce that the bot requires", verifier.Bot{Addresses: here, Nonce: verifier.NonceRequired}, verifier.Config{}, "unverifiable"},
	} {
		test.bot.Name, test.bot.UserAgents = "crawler", []string{"Crawler"}
		test.config.Bots = []verifier.Bot{test.bot}
		got := newVerifier(t, test.config).Verify(newRequest(http.MethodGet, "User-Agent", "Crawler/1.0"))
		if summary(got) != test.want || got.Claim.Crawler != "crawler" {
			t.Errorf("%s: got %+v, want %s", test.name, got, test.want)
		}
	}
}

func TestBotsThatAreRefusedAtLoad(t *testing.T) {
	for want, bots := range map[string][]verifier.Bot{
		"people would be taken": {{Name: "a", UserAgents: []string{"Safari"}}},
		"must be 1 to 64":       {{Name: "a", Operator: "{env.HOME}", UserAgents: []string{"Crawler"}}},
		"has the token":         {{Name: "a", UserAgents: []string{"Crawler"}}, {Name: "b", UserAgents: []string{"crawler/"}}},
		"add user_agent":        {{Name: "a", URL: "https://a.example", Addresses: []string{"192.0.2.1"}}},
	} {
		if _, err := (verifier.Config{Hosts: []string{"site.example"}, Bots: bots}).Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gives %v, want %q", bots, err, want)
		}
	}
}

func TestOwnNamesURLsAndTokensHideTheCatalogs(t *testing.T) {
	bots := testbot.Must(verifier.Config{Hosts: []string{"site.example"}, Crawlers: true, Bots: []verifier.Bot{
		{Name: "bingbot", Keys: testbot.NewKey().JWK()},
		{Name: "mine", URL: "https://ahrefs.com", UserAgents: []string{"Googlebot"}},
	}}.Check())
	named := func(name string) verifier.Bot {
		return bots[slices.IndexFunc(bots, func(b verifier.Bot) bool { return b.Name == name })]
	}
	if bot := named("bingbot"); bot.ProvableByAddress() || bot.UserAgents != nil {
		t.Errorf("a bot with its own key has the catalog's proofs too: %+v", bot)
	}
	if bot := named("ahrefs"); bot.URL != "" {
		t.Errorf("the catalog's bot keeps a URL that the config has taken: %+v", bot)
	}
	if tokens := named("googlebot").UserAgents; slices.Contains(tokens, "Googlebot") || !slices.Contains(tokens, "Googlebot-Image") {
		t.Errorf("the catalog's bot has the tokens %q", tokens)
	}
}

func TestDeniedBotCannotReturnThroughDiscovery(t *testing.T) {
	key := testbot.NewKey()
	v := newVerifier(t, verifier.Config{
		Bots: []verifier.Bot{
			{Name: "moved", URL: "https://moved.example", KeysURL: "https://keys.example"},
		},
		Deny: []string{"moved", "chatgpt"}, Discover: true,
		Store: newStore(t, verifier.StoreConfig{Transport: keySets{"*": key.JWK()}, Deny: []string{"https://everywhere.example"}}),
	})
	for host, want := range map[string]string{
		"moved.example": "denied", "keys.example": "denied", "chatgpt.com": "denied", "everywhere.example": "denied", "other.example": "signature",
	} {
		if got := summary(v.Verify(testbot.NewSignature(key, `"https://`+host+`"`).Apply(newRequest(http.MethodGet)))); got != want {
			t.Errorf("%s: got %s, want %s", host, got, want)
		}
	}
}

func TestLastMiddlewaresVerdictStands(t *testing.T) {
	outer := newVerifier(t, verifier.Config{Bots: []verifier.Bot{{Name: "crawler", UserAgents: []string{"Crawler"}, Addresses: []string{"192.0.2.1"}}}})
	inner := newVerifier(t, verifier.Config{})
	var got verifier.Verdict
	page := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { got = verifier.FromContext(r.Context()) })

	outer.Middleware(page).ServeHTTP(httptest.NewRecorder(), newRequest(http.MethodGet, "User-Agent", "Crawler/1.0"))
	expect(t, got, "crawler address")
	outer.Middleware(inner.Middleware(page)).ServeHTTP(httptest.NewRecorder(), newRequest(http.MethodGet, "User-Agent", "Crawler/1.0"))
	expect(t, got, "")
}

func TestRequestsDerivedFromOneDoNotShareTheirNonces(t *testing.T) {
	key := testbot.NewKey()
	v := newVerifier(t, verifier.Config{Bots: []verifier.Bot{{Name: "bot", Keys: key.JWK()}}})
	signed := func() *http.Request { return testbot.NewSignature(key, "").Apply(newRequest(http.MethodPost)) }
	var verified atomic.Int32
	inner := v.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if verifier.FromContext(r.Context()).Verified() {
			verified.Add(1)
		}
	}))
	part := signed()
	batch := v.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var parts sync.WaitGroup
		for range 4 {
			parts.Go(func() { inner.ServeHTTP(httptest.NewRecorder(), part.Clone(r.Context())) })
			parts.Go(func() { inner.ServeHTTP(httptest.NewRecorder(), signed().WithContext(r.Context())) })
		}
		parts.Wait()
	}))
	outer := signed() // Three nonces leave room in the slice that holds them.
	for _, label := range []string{"sig2", "sig3"} {
		s := testbot.NewSignature(key, "")
		s.Label = label
		s.Apply(outer)
	}
	if batch.ServeHTTP(httptest.NewRecorder(), outer); verified.Load() != 5 {
		t.Errorf("five signatures verified %d times", verified.Load())
	}
}

func TestDerivedRequestHasItsOwnBodyChecked(t *testing.T) {
	key := testbot.NewKey()
	v := newVerifier(t, verifier.Config{Bots: []verifier.Bot{{Name: "bot", Keys: key.JWK()}}})
	sum := sha256.Sum256([]byte("good"))
	post := func(body string) *http.Request {
		r := newRequest(http.MethodPost, "Content-Digest", "sha-256=:"+base64.StdEncoding.EncodeToString(sum[:])+":")
		r.Body, r.ContentLength = io.NopCloser(strings.NewReader(body)), int64(len(body))
		return testbot.NewSignature(key, "").Cover("content-digest").Apply(r)
	}
	var got []string
	inner := v.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		got = append(got, summary(verifier.FromContext(r.Context())))
	}))
	v.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		inner.ServeHTTP(w, post("evil").WithContext(r.Context()))
		testbot.Must(io.ReadAll(r.Body)) // The request's own body has been checked, and is not needed again.
		inner.ServeHTTP(w, r)
	})).ServeHTTP(httptest.NewRecorder(), post("good"))
	if want := []string{"bad_digest", "bot signature"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSignatureForAQuestionAdmitsNoOtherRequest(t *testing.T) {
	key := testbot.NewKey()
	v := newVerifier(t, verifier.Config{Bots: []verifier.Bot{{Name: "bot", Keys: key.JWK()}}})
	for header, want := range map[string]string{
		"X-Forwarded-Method GET": "bot signature", "X-Forwarded-Method DELETE": "unsupported", "X-Original-Method DELETE": "unsupported",
		"X-Forwarded-Uri /page": "bot signature", "X-Forwarded-Uri /other": "unsupported", "X-Original-Uri /page?other": "unsupported",
	} {
		if got := summary(v.Verify(testbot.NewSignature(key, "").Apply(newRequest(http.MethodGet, strings.Fields(header)...)))); got != want {
			t.Errorf("%s: got %s, want %s", header, got, want)
		}
	}
}

func TestForwardAuthBelievesOnlyAWholeQuestionFromAProxy(t *testing.T) {
	key := testbot.NewKey()
	v := newVerifier(t, verifier.Config{
		Hosts: []string{"*.shop.example"}, Bots: []verifier.Bot{{Name: "bot", Keys: key.JWK()}}, ForwardAuth: true, TrustedProxies: trustsPeer,
	})
	for _, test := range []struct {
		name   string
		change func(*http.Request)
		want   string
	}{
		{"a whole question", func(*http.Request) {}, "bot signature"},
		{"another peer", func(r *http.Request) { r.RemoteAddr = "198.51.100.1:1" }, "unsupported"},
		{"no method", func(r *http.Request) { r.Header.Del("X-Forwarded-Method") }, "unsupported"},
		{"no target", func(r *http.Request) { r.Header.Del("X-Forwarded-Uri") }, "unsupported"},
		{"two targets", func(r *http.Request) { r.Header.Add("X-Forwarded-Uri", "/other") }, "unsupported"},
		{"a client's own request for robots.txt", func(r *http.Request) { r.RequestURI = "/robots.txt" }, "bad_signature"},
		{"another host", func(r *http.Request) { r.Header.Set("X-Forwarded-Host", "other.example") }, "unknown_authority"},
		{"a host that only ends well", func(r *http.Request) { r.Header.Set("X-Forwarded-Host", "other/.shop.example") }, "unknown_authority"},
	} {
		r := newRequest(http.MethodGet, "X-Forwarded-Method", "GET", "X-Forwarded-Uri", "/page", "X-Forwarded-Proto", "https")
		test.change(testbot.NewSignature(key, "").Cover("@path").Apply(r))
		if got := summary(v.Verify(r)); got != test.want {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
}

func TestRepeatsThatGetNoGrace(t *testing.T) {
	key := testbot.NewKey()
	for _, test := range []struct {
		nonce  verifier.NonceMode
		header []string
		want   string
	}{
		{verifier.NonceGrace, nil, "bot signature"},
		{verifier.NonceGrace, []string{"X-Forwarded-For", "203.0.113.5"}, "replayed"},
		{verifier.NonceOnce, nil, "replayed"},
		{verifier.NonceRequired, nil, "replayed"},
	} {
		v := newVerifier(t, verifier.Config{Bots: []verifier.Bot{{Name: "bot", Keys: key.JWK()}}, Nonce: test.nonce})
		r := testbot.NewSignature(key, "").Apply(newRequest(http.MethodGet, test.header...))
		expect(t, v.Verify(r), "bot signature")
		expect(t, v.Verify(r), test.want)
	}
}
