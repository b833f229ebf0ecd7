package integration

import (
	"net/http"
	"strings"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

const (
	asGooglebot = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"
	asGPTBot    = "Mozilla/5.0 AppleWebKit/537.36 (KHTML, like Gecko); compatible; GPTBot/1.4; +https://openai.com/gptbot"
	asFirefox   = "Mozilla/5.0 (X11; Linux x86_64; rv:144.0) Gecko/20100101 Firefox/144.0"

	// Every list has the first address, DNS gives the second to Googlebot, and nothing proves the third.
	onTheList, inDNS, unproved = "203.0.113.5", "192.0.2.7", "198.51.100.9"
)

// crawlSite is a Caddy behind a trusted proxy, with its own DNS server and one host for all address lists.
type crawlSite struct {
	*rig
	dns   *testbot.DNS
	lists *testbot.Bot
}

// newCrawlSite leaves the catalog as it is, so its configs must not have `crawlers`.
func newCrawlSite(t *testing.T) *crawlSite {
	s := &crawlSite{newRig(t), testbot.NewDNS(), newBot(t)}
	t.Cleanup(s.dns.Close)
	s.global, s.keystoreOpts = trustLoopback, "resolvers "+s.dns.Addr
	s.publishList()
	s.dns.PTR(inDNS, "crawl-7.googlebot.com")
	s.dns.Host("crawl-7.googlebot.com", inDNS)
	return s
}

// newCatalogSite moves every URL of the real catalog to the host of the lists.
func newCatalogSite(t *testing.T) *crawlSite {
	s := newCrawlSite(t)
	moved := strings.NewReplacer("https://", s.lists.URL+"/")
	bots := verifier.Catalog()
	for i := range bots {
		bots[i].URL = moved.Replace(bots[i].URL)
		for j, list := range bots[i].Addresses {
			bots[i].Addresses[j] = moved.Replace(list)
		}
	}
	withCatalog(t, bots...)
	return s
}

func (s *crawlSite) publishList() {
	s.lists.Publish(`{"prefixes": [{"ipv4Prefix": "203.0.113.0/24"}, {"ipv6Prefix": "2001:db8:1::/48"}]}`)
}

// ownGooglebot describes the bot without the catalog, for a Caddy in a process of its own.
func (s *crawlSite) ownGooglebot() string {
	return "agent googlebot {\nuser_agent Googlebot\naddresses " + s.lists.URL + "/list.json\nreverse_dns googlebot.com\n}\n"
}

// crawl is a request that the trusted proxy forwards.
func crawl(userAgent, forwardedFor string) *http.Request {
	return home("User-Agent", userAgent, "X-Forwarded-For", forwardedFor)
}

// proof is the method of a verified request, and else its reason or status.
func (p placeholders) proof() string {
	if p.Verified {
		return p.Method
	}
	return p.outcome()
}

// gives checks the proof of a request from an address.
func (s *crawlSite) gives(want, userAgent, forwardedFor string) placeholders {
	s.t.Helper()
	got := s.verdict(crawl(userAgent, forwardedFor))
	if got.proof() != want {
		s.t.Errorf("%.100q from %q: got %+v, want %s", userAgent, forwardedFor, got, want)
	}
	return got
}
