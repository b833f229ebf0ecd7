//go:build soak && unix

package integration

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

const soakRobots = "User-agent: *\nDisallow: /private\n"

// crawlerSoak is the part of the soak that visits https://b.test, which proves crawlers and has rules.
type crawlerSoak struct {
	*soak
	dns           *testbot.DNS
	lists, robots *testbot.Bot
	// Googlebot has just begun to use the address added, and has given up the address removed.
	added, removed atomic.Pointer[netip.Addr]
	strangers      atomic.Uint32
	// seoPasses counts, for each node, the requests of the limited bot that were let through.
	seoPasses sync.Map
	started   time.Time
}

func newCrawlerSoak(s *soak) *crawlerSoak {
	c := &crawlerSoak{soak: s, dns: testbot.NewDNS(), lists: newBot(s.t), robots: newBot(s.t), started: time.Now()}
	s.t.Cleanup(c.dns.Close)
	c.added.Store(new(c.stranger()))
	c.removed.Store(new(c.stranger()))
	c.publishList()
	c.robots.Publish(soakRobots)
	c.giveName(netip.MustParseAddr(inDNS))
	return c
}

// stranger returns the next address in 198.18.0.0/15, which is set aside for benchmarks.
func (c *crawlerSoak) stranger() netip.Addr {
	n := c.strangers.Add(1)
	return netip.AddrFrom4([4]byte{198, 18 + byte(n>>16), byte(n >> 8), byte(n)})
}

func (c *crawlerSoak) publishList() {
	c.lists.Publish(fmt.Sprintf("203.0.113.0/24\n%s\n", c.added.Load()))
}

func (c *crawlerSoak) giveName(addr netip.Addr) {
	name := fmt.Sprintf("crawl-%x.googlebot.com", addr.AsSlice())
	c.dns.Host(name, addr.String())
	c.dns.PTR(addr.String(), name)
}

// site has one list that is new at each reload, so a list that outlived its config would show as a leak.
func (c *crawlerSoak) site(reload int) string {
	return fmt.Sprintf(`https://b.test {
		import tls
		log {
			output file DIR/access.log
		}
		web_bot_auth {
			agent googlebot {
				user_agent Googlebot
				addresses %[1]s/googlebot
				reverse_dns googlebot.com
				purpose search
			}
			agent gptbot {
				user_agent GPTBot
				addresses %[1]s/gptbot?reload=%[2]d
				purpose training
			}
			agent seo {
				user_agent SEOBot
				addresses %[3]s
			}
			block impostors purpose=training
			robots %[4]s/robots.txt
			limit seo 30/1m
			limit * 1000/s
			identity_headers
		}
		import verdict
		handle_errors {
			import verdict
		}
	}
	`, c.lists.URL, reload, onTheList, c.robots.URL)
}

// warm gives a node the list, robots.txt and the DNS answer that it must keep through every outage.
func (c *crawlerSoak) warm(r *rig) {
	c.seoPasses.Store(r, new(atomic.Int64))
	c.send(r, "warm", asGooglebot, inDNS, "/", "200 dns")
	eventually(c.t, "robots.txt has loaded", func() bool { return strings.Contains(r.do(get("https://b.test/robots.txt")).body, soakRobots) })
}

// listOutage has Googlebot move to a new address while its list is down. Until the list is back, no
// node can know the address, and none may call it an impostor.
func (c *crawlerSoak) listOutage(round int, refresh func()) {
	if c.lists.Fail(); round%2 == 1 {
		c.lists.Publish("<html>Just a moment...</html>")
	}
	refresh()
	old := c.added.Swap(new(c.stranger()))
	time.Sleep(6 * time.Second)
	c.publishList()
	refresh()
	c.removed.Store(old)
}

func (c *crawlerSoak) dnsOutage(round int) {
	[]func(){c.dns.Fail, c.dns.Hang, c.dns.Refuse}[round%3]()
	time.Sleep(4 * time.Second)
	c.dns.Recover()
}

func (c *crawlerSoak) robotsOutage(refresh func()) {
	c.robots.Fail()
	refresh()
	time.Sleep(4 * time.Second)
	c.robots.Publish(soakRobots)
}

// visit sends one kind of request. A fake is blocked, unless an outage leaves a doubt.
func (c *crawlerSoak) visit(r *rig, random *rand.Rand) {
	const blocked, doubted = "403 impostor blocked", "200 addresses_unavailable"
	switch random.IntN(12) {
	case 0:
		c.send(r, "person", asFirefox, c.stranger().String(), "/private", "200 unsigned")
	case 1:
		c.send(r, "person at a crawler's address", asFirefox, onTheList, "/private", "200 unsigned")
	case 2:
		c.send(r, "listed", asGooglebot, onTheList, "/", "200 address")
	case 3:
		c.send(r, "known to DNS", asGooglebot, inDNS, "/", "200 dns")
	case 4:
		addr := c.stranger()
		c.giveName(addr)
		c.send(r, "new in DNS", asGooglebot, addr.String(), "/", "200 dns", doubted)
	case 5:
		c.send(r, "new on the list", asGooglebot, c.added.Load().String(), "/", "200 address", doubted)
	case 6:
		c.send(r, "taken off the list", asGooglebot, c.removed.Load().String(), "/", blocked, doubted)
	case 7:
		addr := c.stranger().String()
		c.dns.PTR(addr, "crawl-c0000207.googlebot.com") // This name is the real crawler's.
		c.send(r, "fake", asGooglebot, addr, "/", blocked, doubted)
	case 8:
		c.send(r, "fake that forwards", asGooglebot, onTheList+", "+unproved, "/", "200 unknown_client")
	case 9:
		c.send(r, "training", asGPTBot, onTheList, "/", "403 address blocked", "403 addresses_unavailable blocked")
	case 10:
		c.send(r, "disallowed", asGooglebot, onTheList, "/private", "403 address disallowed")
	default:
		if c.send(r, "limited", "SEOBot/1.0", onTheList, "/", "200 address", "429 address limited") == "200 address" {
			passes, _ := c.seoPasses.Load(r)
			if n := passes.(*atomic.Int64).Add(1); float64(n) > 30+time.Since(c.started).Minutes()*30 {
				c.t.Errorf("%d requests passed in %s, so a reload has refilled the budget", n, time.Since(c.started))
			}
		}
	}
}

// send returns the status, the proof and the action, which must be among those allowed.
func (c *crawlerSoak) send(r *rig, who, userAgent, from, path string, allowed ...string) string {
	resp, err := r.client.Do(get("https://b.test"+path, "User-Agent", userAgent, "X-Forwarded-For", from))
	if err != nil {
		c.count(closedByReload)
		return closedByReload
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		c.count(closedByReload)
		return closedByReload
	}
	verdict := r.decode(reply{status: resp.StatusCode, body: string(body)})
	got := strings.TrimSpace(fmt.Sprint(resp.StatusCode, " ", verdict.proof(), " ", verdict.Action))
	if !slices.Contains(allowed, got) {
		c.t.Errorf("%s, from %s: got %q, want one of %q", who, from, got, allowed)
	}
	c.count(who + ": " + got)
	return got
}

// scrape asks the admin API with no regard for reloads, which may close the connection.
func (s *soak) scrape(r *rig, path, want string) {
	got, err := r.tryAdmin("GET", path, nil)
	if err != nil {
		s.count("scrape " + closedByReload)
		return
	}
	switch {
	case got.status == http.StatusOK && strings.Contains(got.body, want):
		s.count(path)
	case got.status == http.StatusOK && path == "/metrics":
		// Caddy starts a config's admin server before its apps, which then register their metrics.
		s.count("scrape before the apps had loaded")
	default:
		s.t.Errorf("%s gave %d without %s: %.300s", path, got.status, want, got.body)
	}
}

// expectSeen fails if the soak never brought about one of these outcomes.
func expectSeen(t *testing.T, outcomes map[string]int, wants ...string) {
	for _, want := range wants {
		if outcomes[want] == 0 {
			t.Errorf("no request ended as %q", want)
		}
	}
}
