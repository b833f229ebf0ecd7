package webbotauth_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

// loadedHandler returns the handler of a running Caddy, and a way to prepare requests for it.
func loadedHandler(t testing.TB, handlerJSON string) (caddyhttp.MiddlewareHandler, func(*http.Request) *http.Request) {
	startCaddy(t, handlerJSON)
	server := testbot.Must(caddy.ActiveContext().App("http")).(*caddyhttp.App).Servers["site"]
	handler := server.Routes[0].Handlers[0]
	return handler, func(req *http.Request) *http.Request {
		req = req.WithContext(context.Background())
		req.RemoteAddr, req.RequestURI = cmp.Or(req.RemoteAddr, "127.0.0.1:1234"), req.URL.RequestURI()
		return caddyhttp.PrepareRequest(req, caddy.NewReplacer(), nil, server)
	}
}

var nothing = caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { return nil })

// benchmarkHandler times the handler alone.
func benchmarkHandler(b *testing.B, handlerJSON, want string, next func() *http.Request) {
	handler, prepare := loadedHandler(b, handlerJSON)
	serve := func(w http.ResponseWriter, r *http.Request) {
		if err := handler.ServeHTTP(w, r, nothing); err != nil {
			b.Fatal(err)
		}
	}
	testenv.TimeRequests(b, func() *http.Request { return prepare(next()) }, serve, func(r *http.Request) {
		replacer := r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
		if got := replacer.ReplaceAll(outcome, ""); !slices.Contains(strings.Fields(got), want) {
			b.Fatalf("got %s, want %s", got, want)
		}
	})
}

// everything is the README's example, with a 500-rule robots.txt. Googlebot's addresses are stated,
// so that nothing is fetched.
func everything(b *testing.B, rules bool) string {
	const crawlers = `"crawlers": true, "agents": [{"name": "googlebot", "addresses": ["192.0.2.0/24"]}]`
	if !rules {
		return "{" + crawlers + "}"
	}
	file := []byte("User-agent: *\n")
	for i := range 500 {
		file = fmt.Appendf(file, "Disallow: /%s/%d%s\n", []string{"news", "search", "account", "api"}[i%4], i, []string{"", "/", "/*.json$", "*?print="}[i/4%4])
	}
	path := filepath.Join(b.TempDir(), "robots.txt")
	if err := os.WriteFile(path, append(file, "\nUser-agent: Scrapy\nDisallow: /\n"...), 0o600); err != nil {
		b.Fatal(err)
	}
	return fmt.Sprintf(`{%s, "block": ["impostors", "purpose=training"], "robots": %q, "limits": [{"who": ["*"], "rate": "100000000/s"}], "identity_headers": "X-Bot-"}`, crawlers, path)
}

// visit has the headers that this client sends, and comes from one of Googlebot's stated addresses.
func visit(userAgent string) *http.Request {
	req := get("http://a.test/news/2027/a-long-headline-about-the-weather?from=front")
	req.RemoteAddr = "192.0.2.7:4711"
	req.Header.Set("User-Agent", userAgent)
	others := "Accept Accept-Encoding Accept-Language Cookie Referer Sec-Ch-Ua Sec-Fetch-Dest Sec-Fetch-Mode Sec-Fetch-Site"
	if userAgent == testbot.Googlebot {
		others = "Accept Accept-Encoding From If-Modified-Since"
	}
	for name := range strings.FieldsSeq(others) {
		req.Header.Set(name, "value")
	}
	return req
}

// BenchmarkCrawlers times a browser and a crawler against the whole catalog, without and with the rules.
func BenchmarkCrawlers(b *testing.B) {
	for _, test := range []struct {
		name, userAgent, want string
		rules                 bool
	}{
		{"browser", testbot.Chrome, "unsigned", false}, {"crawler", testbot.Googlebot, "verified", false},
		{"browser_with_rules", testbot.Chrome, "unsigned", true}, {"crawler_with_rules", testbot.Googlebot, "verified", true},
	} {
		b.Run(test.name, func(b *testing.B) {
			req := visit(test.userAgent)
			benchmarkHandler(b, everything(b, test.rules), test.want, func() *http.Request { return req.Clone(b.Context()) })
		})
	}
}

// BenchmarkHeaderRegexp times what operators use without the plugin: a header_regexp of the names in ai.robots.txt.
func BenchmarkHeaderRegexp(b *testing.B) {
	var names []string
	for _, match := range regexp.MustCompile(`(?m)^User-agent: (.+)$`).FindAllSubmatch(testenv.Vector(b, "robots/ai.robots.txt"), -1) {
		names = append(names, regexp.QuoteMeta(string(match[1])))
	}
	matcher := caddyhttp.MatchHeaderRE{"User-Agent": {Pattern: "(?i)(" + strings.Join(names, "|") + ")"}}
	if err := matcher.Provision(caddy.Context{}); err != nil {
		b.Fatal(err)
	}
	req := caddyhttp.PrepareRequest(visit(testbot.Chrome), caddy.NewReplacer(), nil, nil)
	for b.Loop() {
		if match, _ := matcher.MatchWithError(req); match {
			b.Fatal("the browser matched")
		}
	}
}

func BenchmarkHandler(b *testing.B) {
	bot := newBot(b)
	same := func(s *testbot.Signature) func() *http.Request {
		req := s.Apply(get("http://a.test/"))
		return func() *http.Request { return req }
	}
	for _, test := range []struct {
		name, want string
		next       func() *http.Request
	}{
		{"unsigned", "unsigned", func() *http.Request { return get("http://a.test/") }},
		{"fresh", "verified", func() *http.Request { return bot.Signature().LongNonce().Apply(get("http://a.test/")) }},
		{"reused", "verified", same(bot.Signature().Valid(0, time.Hour).Without("nonce"))},
		{"forged", "bad_signature", same(forged(bot).LongNonce().Valid(0, time.Hour))},
		{"expired", "expired", same(bot.Signature().LongNonce().Valid(-time.Hour, -time.Hour))},
		{"unlisted", "unknown_agent", same(testbot.NewSignature(bot.Key, `"https://other.example"`).LongNonce().Valid(0, time.Hour))},
	} {
		b.Run(test.name, func(b *testing.B) { benchmarkHandler(b, trusting(bot), test.want, test.next) })
	}
}

// BenchmarkAgents shows what the length of the list costs. Each agent is asked for in turn.
func BenchmarkAgents(b *testing.B) {
	bot := newBot(b)
	for _, n := range []int{10, 100, 1000, 10_000} {
		var agents []map[string]string
		requests := make([]*http.Request, 10_000) // as many for each n, so that they weigh alike on the CPU's caches
		for i := range requests {
			url := fmt.Sprintf("https://bot%d.example", i%n)
			if i < n {
				agents = append(agents, map[string]string{"name": fmt.Sprint("bot", i), "url": url, "keys_url": bot.URL})
			}
			requests[i] = testbot.NewSignature(bot.Key, `"`+url+`"`).LongNonce().Valid(0, time.Hour).Param("alg", "other").Apply(get("http://a.test/"))
		}
		handlerJSON, turn := fmt.Sprintf(`{"agents": %s}`, testbot.Must(json.Marshal(agents))), 0
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			// The wrong alg stops each request right after its key is found.
			benchmarkHandler(b, handlerJSON, "algorithm_mismatch", func() *http.Request { turn++; return requests[turn%len(requests)] })
		})
	}
}

func TestUnsignedRequestAllocations(t *testing.T) {
	handler, prepare := loadedHandler(t, "{}")
	requests := make([]*http.Request, 1001)
	for i := range requests {
		requests[i] = prepare(get("http://a.test/"))
	}
	w := httptest.NewRecorder()
	if n := testing.AllocsPerRun(1000, func() {
		_ = handler.ServeHTTP(w, requests[0], nothing)
		requests = requests[1:]
	}); n > 3 {
		t.Errorf("an unsigned request takes %v allocations", n)
	}
}
