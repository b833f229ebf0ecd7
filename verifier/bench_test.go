package verifier_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// withCrawlers trusts the whole catalog, and a signer at https://bot.example. Googlebot's addresses are
// stated, and the store answers fetches from memory.
func withCrawlers(t testing.TB, key *testbot.Key) *verifier.Verifier {
	return newVerifier(t, verifier.Config{
		Crawlers: true,
		Bots:     []verifier.Bot{{Name: "googlebot", Addresses: []string{"192.0.2.0/24"}}, {Name: "bot", URL: "https://bot.example"}},
		Store:    newStore(t, verifier.StoreConfig{Transport: keySets{"bot.example": testbot.Set(key.JWK())}}),
	})
}

func BenchmarkMiddleware(b *testing.B) {
	key := testbot.NewKey()
	visit := func(userAgent string) func() *http.Request {
		return func() *http.Request { return newRequest(http.MethodGet, "User-Agent", userAgent) }
	}
	signature := func() *testbot.Signature { return testbot.NewSignature(key, `"https://bot.example"`).LongNonce() }
	same := func(s *testbot.Signature) func() *http.Request {
		r := s.Apply(newRequest(http.MethodGet))
		return func() *http.Request { return r }
	}
	for _, test := range []struct {
		name, want string
		next       func() *http.Request
	}{
		{"browser", "", visit(testbot.Chrome)},
		{"crawler", "googlebot address", visit(testbot.Googlebot)},
		{"fresh", "bot signature", func() *http.Request { return signature().Apply(newRequest(http.MethodGet)) }},
		{"reused", "bot signature", same(signature().Valid(0, time.Hour).Without("nonce"))},
		{"expired", "expired", same(signature().Valid(-time.Hour, -time.Hour))},
	} {
		b.Run(test.name, func(b *testing.B) {
			var passed *http.Request
			handler := withCrawlers(b, key).Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { passed = r }))
			testenv.TimeRequests(b, test.next, handler.ServeHTTP, func(*http.Request) {
				if got := summary(verifier.FromContext(passed.Context())); got != test.want {
					b.Fatalf("got %q, want %q", got, test.want)
				}
			})
		})
	}
}

// BenchmarkPinnedKeys shows what the number of bots with a pinned key costs a new verifier, and a
// request that repeats a signature of the last of them.
func BenchmarkPinnedKeys(b *testing.B) {
	for _, n := range []int{10, 1000, 10_000} {
		var bots []verifier.Bot
		var key *testbot.Key
		for i := range n {
			key = testbot.NewKey()
			bots = append(bots, verifier.Bot{Name: fmt.Sprint("bot", i), Keys: key.JWK()})
		}
		b.Run(fmt.Sprint("new/", n), func(b *testing.B) {
			for b.Loop() {
				testbot.Must(verifier.New(verifier.Config{Hosts: []string{"site.example"}, Bots: bots})).Close()
			}
		})
		b.Run(fmt.Sprint("verify/", n), func(b *testing.B) {
			v := newVerifier(b, verifier.Config{Bots: bots})
			r := testbot.NewSignature(key, "").Valid(0, time.Hour).Without("nonce").Apply(newRequest(http.MethodGet))
			for b.Loop() {
				if verdict := v.Verify(r); verdict.Name != bots[n-1].Name {
					b.Fatalf("got %+v", verdict)
				}
			}
		})
	}
}

func TestPersonsRequestAllocatesNothing(t *testing.T) {
	passed := 0
	handler := withCrawlers(t, testbot.NewKey()).Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { passed++ }))
	w, r := httptest.NewRecorder(), newRequest(http.MethodGet, "User-Agent", testbot.Chrome)
	if n := testing.AllocsPerRun(100, func() { handler.ServeHTTP(w, r) }); n > 0 || passed == 0 {
		t.Errorf("each of %d requests took %v allocations", passed, n)
	}
}
