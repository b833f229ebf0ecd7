package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// crawlerRange stands in for the address lists of every bot in the catalog, and crawlerHome is in it.
const crawlerRange, crawlerHome = "203.0.113.0/24", "203.0.113.7"

const personsBrowser = "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/141.0.0.0 Safari/537.36"

// botsHeader is the User-Agent of a crawler with this token.
func botsHeader(token string) string { return "Mozilla/5.0 (compatible; " + token + "/2.1)" }

// localCatalog is the real catalog, with its key directories, address lists and DNS on loopback.
type localCatalog struct {
	signers map[string]*testbot.Bot // by name
	lists   *testbot.Bot            // serves every address list
	dns     *testbot.DNS
}

func withLocalCatalog(t testing.TB) *localCatalog {
	c := &localCatalog{signers: map[string]*testbot.Bot{}, lists: newBot(t), dns: testbot.NewDNS()}
	t.Cleanup(c.dns.Close)
	c.lists.Handle(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, crawlerRange) })
	bots := verifier.Catalog()
	for i := range bots {
		bot := &bots[i]
		if bot.URL != "" {
			c.signers[bot.Name] = newBot(t)
			bot.URL, bot.KeysURL = c.signers[bot.Name].URL, ""
		}
		if len(bot.Addresses) > 0 {
			bot.Addresses = []string{c.lists.URL + "/" + bot.Name}
		}
	}
	withCatalog(t, bots...)
	return c
}

func (c *localCatalog) signed(name string, req *http.Request) *http.Request {
	return c.signers[name].Signature().Apply(req)
}

// rulesRig is a Caddy with the local catalog. It trusts loopback as a proxy, so that a request can
// give its client's address over any version of HTTP.
type rulesRig struct {
	*rig
	*localCatalog
	app string // an upstream that answers with the X-Bot-* fields that it received
}

func newRulesRig(t testing.TB) *rulesRig {
	r := &rulesRig{localCatalog: withLocalCatalog(t), rig: newRig(t), app: upstream(t, echoBotFields)}
	r.global, r.keystoreOpts = trustLoopback, "resolvers "+r.dns.Addr
	return r
}

// site loads https://a.test, whose handler has these options. All of it is in handle blocks, which
// Caddy runs ahead of most directives.
func (r *rulesRig) site(options string, directives ...string) {
	r.t.Helper()
	r.load("%s", r.siteText(options, directives...))
}

func (r *rulesRig) siteText(options string, directives ...string) string {
	return fmt.Sprintf("https://a.test {\nimport tls\nweb_bot_auth {\n%s\n}\n%s\nhandle /verdict* {\nimport verdict\n}\nhandle {\nreverse_proxy %s\n}\n}\n",
		options, strings.Join(directives, "\n"), r.app)
}

// visitFrom is a GET of a path on that site, by a client with this User-Agent and address.
func visitFrom(address, userAgent, path string) *http.Request {
	return get("https://a.test"+path, "User-Agent", userAgent, "X-Forwarded-For", address)
}

func realCrawler(token, path string) *http.Request {
	return visitFrom(crawlerHome, botsHeader(token), path)
}

func fakeCrawler(token, path string) *http.Request {
	return visitFrom(remotePeer, botsHeader(token), path)
}

func personsVisit(path string) *http.Request { return visitFrom(remotePeer, personsBrowser, path) }

// answers checks the status of the response, and that no cache may keep a refusal.
func (r *rulesRig) answers(status int, req *http.Request) reply {
	r.t.Helper()
	got := r.do(req)
	what := fmt.Sprintf("%s for %q from %s", req.URL.RequestURI(), req.UserAgent(), req.Header.Get("X-Forwarded-For"))
	equal(r.t, what, got.status, status)
	if status >= http.StatusBadRequest {
		equal(r.t, "Cache-Control of "+what, got.header.Get("Cache-Control"), "no-store")
	}
	return got
}
