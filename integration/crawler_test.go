package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/catalog"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

func TestCrawlerHasOneIdentityWhateverItsProof(t *testing.T) {
	s := newCatalogSite(t)
	s.serve("crawlers")
	want := placeholders{Verified: true, Status: "verified", Name: "googlebot", Operator: "google", Purpose: "search", Method: "address", Claimed: "googlebot"}
	equal(t, "on the list", s.verdict(crawl(asGooglebot, onTheList)), want)
	equal(t, "queries for an address on the list", s.dns.Queries.Load(), 0)
	want.Method = "dns"
	equal(t, "in DNS", s.verdict(crawl(asGooglebot, inDNS)), want)
	equal(t, "a fake", s.verdict(crawl(asGooglebot, unproved)), placeholders{Status: "invalid", Reason: "impostor", Claimed: "googlebot"})
	equal(t, "no claim", s.verdict(crawl(asFirefox, onTheList)), placeholders{Status: "unsigned"})
	equal(t, "no proof to offer", s.verdict(crawl("Bytespider", onTheList)), placeholders{Status: "unverified", Reason: "unverifiable", Claimed: "bytespider"})
	s.gives("impostor", asGPTBot, inDNS)
	s.gives("impostor", "bingbot/2.0", inDNS)
	equal(t, "fetches", s.lists.Fetches.Load(), 3)
}

func TestCrawlerByReverseDNS(t *testing.T) {
	s := newCatalogSite(t)
	s.serve("crawlers")
	for _, test := range []struct {
		name, addr, ptr, resolves, want string
	}{
		{"the name does not resolve", "192.0.2.11", "a.googlebot.com", "", "impostor"},
		{"the second name is under the suffix", "192.0.2.12", "b.other.test b.googlebot.com", "b.googlebot.com", "dns"},
		{"another name resolves", "192.0.2.13", "c.googlebot.com c.other.test", "c.other.test", "impostor"},
		{"a longer label", "192.0.2.14", "d.evilgooglebot.com", "d.evilgooglebot.com", "impostor"},
		{"a cloud customer", "192.0.2.15", "e.bc.googleusercontent.com", "e.bc.googleusercontent.com", "impostor"},
		{"IPv6, with A and AAAA records", "2001:db8:2::1", "f.googlebot.com", "f.googlebot.com", "dns"},
	} {
		s.dns.PTR(test.addr, strings.Fields(test.ptr)...)
		if test.resolves != "" {
			s.dns.Host(test.resolves, "192.0.2.200", test.addr)
		}
		equal(t, test.name, s.verdict(crawl(asGooglebot, test.addr)).proof(), test.want)
	}
	s.gives("dns", asGooglebot, "::ffff:"+inDNS)
	s.gives("address", asGooglebot, "::ffff:"+onTheList)
	s.gives("address", asGooglebot, "2001:db8:1::5")
	for _, name := range s.dns.Asked() {
		if !strings.HasSuffix(name, ".arpa.") && !strings.HasSuffix(name, ".googlebot.com.") {
			t.Errorf("%s was resolved, though it is not under the suffix", name)
		}
	}
}

func TestCrawlerClaims(t *testing.T) {
	var entries []struct {
		verifier.Bot
		Example string
	}
	equal(t, "decoding the catalog", json.Unmarshal([]byte(catalog.JSON), &entries), nil)
	s := newCatalogSite(t)
	s.serve("crawlers")
	for _, e := range entries {
		if e.Example == "" {
			continue
		}
		listed, unlisted := "address", "impostor"
		if e.OtherSenders || !e.ProvableByAddress() {
			unlisted = "unverifiable"
		}
		if len(e.Addresses) == 0 {
			listed = unlisted
		}
		s.gives(listed, e.Example, onTheList)
		// Each bot has its own address, to stay within the limit on one client's lookups.
		equal(t, e.Example, s.gives(unlisted, e.Example, fmt.Sprintf("2001:db8:2:%x::1", s.dns.Queries.Load())).Claimed, e.Name)
	}
	for userAgent, want := range map[string]string{
		"TelegramBot (like TwitterBot)":                                                    "telegrambot",
		"Feedly/1.0 (+http://www.feedly.com/fetcher.html; like FeedFetcher-Google)":        "",
		"adidxbot/2.0 (+http://www.bing.com/bingbot.htm)":                                  "adidxbot",
		"Mozilla/5.0 (Linux; Android 6.0; CUBOT_NOTE_S Build/LMY47I) Mobile Safari/537.36": "",
		"Mozilla/5.0 (Linux; Android 14) Mobile Safari/537.36 DuckDuckGo/5":                "",
		strings.Repeat("Googlebo ", 16<<10/9) + "gptbot":                                   "gptbot",
	} {
		equal(t, userAgent, s.verdict(crawl(userAgent, unproved)).Claimed, want)
	}
	s.gives("unverifiable", "facebookexternalhit/1.1 Facebot Twitterbot/1.0", unproved)
}

func TestCrawlerListsLoadWhole(t *testing.T) {
	s := newCrawlSite(t)
	written := regexp.MustCompile(`(?m)(?:^|Prefix": *")([0-9a-f]+[.:][0-9a-f.:]+)`)
	for _, file := range testbot.Must(os.ReadDir(filepath.Join(testenv.Path(t, "WEBBOTAUTH_VECTORS"), "address-lists"))) {
		clean := string(testenv.Vector(t, "address-lists/"+file.Name()))
		saved := "\ufeff\r\n" + strings.ReplaceAll(clean, "\n", "\r\n\r\n")
		s.lists.Handle(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, map[string]string{"/clean": clean, "/saved": saved}[r.URL.Path])
		})
		s.serve(`agent clean {
			user_agent CleanBot
			addresses %s/clean?%s
		}
		agent saved {
			user_agent SavedBot
			addresses %[1]s/saved?%[2]s
		}
		agent file {
			user_agent FileBot
			addresses %s
		}`, s.lists.URL, file.Name(), s.write("list", []byte(saved)))
		addresses := written.FindAllStringSubmatch(clean, -1)
		equal(t, file.Name()+" has addresses", len(addresses) > 0, true)
		for _, token := range []string{"CleanBot", "SavedBot", "FileBot"} {
			for _, match := range addresses {
				s.gives("address", token, match[1])
			}
			s.gives("impostor", token, "2001:db9::1")
		}
	}
}

func TestCrawlerListRedirectsAndShrinks(t *testing.T) {
	s, moved := newCrawlSite(t), newBot(t)
	s.lists.Handle(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, moved.URL, http.StatusMovedPermanently)
	})
	moved.Publish(`<html><pre><code>{"prefixes": [{"ipv4Prefix": "203.0.113.5"}, {"ipv4Prefix": "203.0.113.6"},
		{"ipv4Prefix": "10.0.0.0/24"}, {"ipv4Prefix": "198.0.0.0/8"}]}</code></pre>`)
	s.serve("%s", s.ownGooglebot())
	s.gives("address", asGooglebot, onTheList)
	s.gives("unknown_client", asGooglebot, "10.0.0.1")
	s.gives("impostor", asGooglebot, unproved)

	moved.Publish("203.0.113.6")
	s.refresh("googlebot")
	s.gives("impostor", asGooglebot, onTheList)
	s.gives("address", asGooglebot, "203.0.113.6")
}

func TestCrawlerCannotChooseItsAddress(t *testing.T) {
	s := newCatalogSite(t)
	const xff = "X-Forwarded-For"
	others := []string{"X-Real-IP", onTheList, "CF-Connecting-IP", onTheList, "True-Client-IP", onTheList, "Forwarded", "for=" + onTheList}
	for _, strict := range []string{"", "trusted_proxies_strict\n"} {
		s.global = strings.Replace(proxyProtocol, "trusted_proxies", strict+"trusted_proxies", 1)
		s.serve("crawlers")
		for _, test := range []struct {
			name, peer string
			header     []string
			want       string
		}{
			{"the peer itself", onTheList, nil, "address"},
			{"a listed peer that forwards", onTheList, []string{xff, unproved}, "address"},
			{"other headers from a stranger", remotePeer, others, "impostor"},
			{"a CDN that is not trusted", remotePeer, []string{xff, onTheList}, "unknown_client"},
			{"the same, by DNS", remotePeer, []string{xff, inDNS}, "unknown_client"},
			{"a fake behind that CDN", remotePeer, []string{xff, unproved}, "impostor"},
			{"a private peer", "10.0.0.1", []string{xff, onTheList}, "unknown_client"},

			{"a trusted proxy", trustedProxy, []string{xff, onTheList}, "address"},
			{"two of them", trustedProxy, []string{xff, onTheList + ":4711, " + trustedProxy}, "address"},
			{"other headers through it", trustedProxy, append([]string{xff, unproved}, others...), "impostor"},
			{"only other headers", trustedProxy, others, "unknown_client"},
			{"an entry in front", trustedProxy, []string{xff, onTheList + ", " + unproved}, "unknown_client"},
			{"a line in front", trustedProxy, []string{xff, onTheList, xff, unproved}, "unknown_client"},
			{"a proxy's address in front", trustedProxy, []string{xff, onTheList + ", " + trustedProxy + ", " + unproved}, "unknown_client"},
			{"a fake behind two proxies", trustedProxy, []string{xff, unproved + ", " + trustedProxy + ", " + remotePeer}, "impostor"},
			{"an unreadable entry", trustedProxy, []string{xff, onTheList + ", unknown"}, "unknown_client"},
			{"an empty entry", trustedProxy, []string{xff, onTheList + ","}, "unknown_client"},
		} {
			got := s.decode(s.doWith(s.from(test.peer), home(append([]string{"User-Agent", asGooglebot}, test.header...)...)))
			equal(t, strict+test.name, got.proof(), test.want)
		}
	}
	equal(t, "warnings for two configs", s.logCount("list it in trusted_proxies"), 2)

	s.global = "servers {\ntrusted_proxies static 127.0.0.1\nclient_ip_headers CF-Connecting-IP X-Forwarded-For\n}"
	s.serve("crawlers")
	for first, want := range map[string]string{onTheList: "address", unproved: "impostor", "unknown": "unknown_client"} {
		equal(t, "the first header has "+first, s.verdict(home("User-Agent", asGooglebot, "CF-Connecting-IP", first, xff, onTheList)).proof(), want)
	}
}

func TestCrawlerCannotChooseItsAddressInAnInclude(t *testing.T) {
	s := newCrawlSite(t)
	s.global = strings.Replace(proxyProtocol, trustedProxy, "private_ranges", 1)
	s.write("page.html", []byte(`{{httpInclude "/part"}}`))
	s.load("https://a.test {\nimport tls\nweb_bot_auth {\n%s}\nhandle /part {\nimport verdict\n}\nhandle {\nroot DIR\ntemplates\nfile_server\n}\n}", s.ownGooglebot())
	page := get("https://a.test/page.html", "User-Agent", asGooglebot, "X-Forwarded-For", onTheList)
	equal(t, "the included part", s.decode(s.doWith(s.from(remotePeer), page)).proof(), "unknown_client")
}

func TestCrawlerIsNoImpostorInAnOutage(t *testing.T) {
	s := newCatalogSite(t)
	s.lists.Fail()
	s.serve("crawlers")
	s.gives("addresses_unavailable", asGooglebot, onTheList)
	s.gives("dns", asGooglebot, inDNS)
	s.publishList()
	s.refresh("googlebot")
	s.gives("address", asGooglebot, onTheList)

	const added = "198.51.100.20" // which is not on the copy that Caddy has
	for _, outage := range []func(){s.lists.Fail, func() { s.lists.Publish("<html>Just a moment...</html>") }, func() { s.lists.Publish(`{"prefixes": []}`) }} {
		outage()
		s.refresh("googlebot")
		s.serve("crawlers")
		s.gives("address", asGooglebot, onTheList)
		s.gives("addresses_unavailable", asGooglebot, added)
	}
	s.publishList()
	s.refresh("googlebot")
	s.gives("impostor", asGooglebot, added)

	for i, outage := range []func(){s.dns.Fail, s.dns.Refuse, s.dns.Hang} {
		outage()
		s.serve("crawlers")
		s.gives("address", asGooglebot, onTheList)
		s.gives("dns", asGooglebot, inDNS)
		s.gives("addresses_unavailable", asGooglebot, fmt.Sprint("192.0.2.10", i))
	}
	queries, start := s.dns.Queries.Load(), time.Now()
	s.gives("addresses_unavailable", asGooglebot, "192.0.2.110, 192.0.2.111")
	equal(t, "DNS was given its two seconds", time.Since(start) >= 2*time.Second, true)
	equal(t, "queries that the request waited for", s.dns.Queries.Load()-queries, 1)
}

func TestCrawlerListOutlivesARestart(t *testing.T) {
	s := newCrawlSite(t)
	s.spawn(verdictSite(s.ownGooglebot()))
	s.gives("address", asGooglebot, onTheList)
	s.gives("dns", asGooglebot, inDNS)
	stored := filepath.Join(s.dir, "storage", "*", "addresses", "*")
	eventually(t, "the list is stored", func() bool { return strings.Contains(fmt.Sprint(filepath.Glob(stored)), ".json") })
	s.shutDown()

	s.lists.Close()
	s.dns.Fail()
	s.spawn(verdictSite(s.ownGooglebot()))
	s.gives("address", asGooglebot, onTheList)
	s.gives("addresses_unavailable", asGooglebot, inDNS)
}

func TestCrawlersAreIgnoredUnlessAskedFor(t *testing.T) {
	s, bot := newCatalogSite(t), newBot(t)
	for _, options := range []string{"", "catalog", "discover", "catalog\ndeny googlebot", "agent bot " + bot.URL} {
		s.serve("%s", options)
		for _, addr := range []string{onTheList, inDNS, unproved} {
			equal(t, options, s.verdict(crawl(asGooglebot, addr)), placeholders{Status: "unsigned"})
		}
	}
	s.expect("bad_signature", forged(bot).Apply(crawl(asGooglebot, onTheList)))
	s.serve("crawlers")
	s.gives("unsigned", asFirefox, onTheList)
	equal(t, "fetches", s.lists.Fetches.Load(), 0)
	equal(t, "queries", s.dns.Queries.Load(), 0)
}

func TestCrawlerProofsHaveAnOrder(t *testing.T) {
	s, bot := newCatalogSite(t), newBot(t)
	s.global = strings.Replace(mtlsWrappers("request_mtls\ntls"), "servers {", "servers {\ntrusted_proxies static 127.0.0.1", 1)
	options := fmt.Sprintf("crawlers\nagent signer %s\n%s", bot.URL, mtlsTrust)
	s.serve("%s", options)
	certified, plain := mtlsBot(mtlsCertificate("bot.test")).client(t, s.rig).verdict, s.verdict
	expect := func(want string, send func(*http.Request) placeholders, signature *testbot.Signature, addr string) {
		t.Helper()
		req := crawl(asGooglebot, addr)
		if signature != nil {
			signature.Apply(req)
		}
		got := send(req)
		equal(t, "the proof and the claimed name", got.proof()+" "+got.Claimed, want)
	}
	expect("signature signer", certified, bot.Signature(), onTheList)
	expect("signature signer", plain, bot.Signature(), unproved)
	expect("mtls crawler", certified, forged(bot), onTheList)
	equal(t, "fetches while a stronger proof held", s.lists.Fetches.Load(), 0)
	expect("address googlebot", plain, forged(bot), onTheList)
	expect("impostor googlebot", plain, forged(bot), unproved)
	expect("bad_signature signer", plain, forged(bot), "10.0.0.1")

	s.serve("%sdeny signer crawler googlebot", options)
	certified = mtlsBot(mtlsCertificate("bot.test")).client(t, s.rig).verdict
	s.expect("denied", bot.Signature().Apply(home()))
	equal(t, "a denied certificate", certified(home()).outcome(), "denied")
	s.gives("denied", asGooglebot, onTheList)
	s.gives("denied", asGooglebot, inDNS)
	s.gives("impostor", asGooglebot, unproved)
	s.gives("address", asGPTBot, onTheList)
}

func TestCrawlerThatAlsoSignsIsOneBot(t *testing.T) {
	s, bot := newCrawlSite(t), newBot(t)
	both := fmt.Sprintf("agent both https://both.test\nagent both {\nkeys_url %s\nuser_agent BothBot\naddresses %s 10.1.0.0/16\n}\n", bot.URL, onTheList)
	s.serve("%s", both)
	equal(t, "signed", s.expect("verified", testbot.NewSignature(bot.Key, `"https://both.test"`).Apply(home())).Name, "both")
	equal(t, "by address", s.gives("address", "BothBot/1.0", onTheList).Name, "both")
	s.gives("address", "BothBot/1.0", "10.1.2.3")
	for options, want := range map[string]string{
		"deny https://both.test":                      "denied",
		"require_components @path":                    "unverifiable",
		"nonce required":                              "unverifiable",
		"agent both {\nnonce required\n}":             "unverifiable",
		"nonce required\nagent both {\nnonce once\n}": "address",
	} {
		s.serve("%s%s", both, options)
		equal(t, options, s.verdict(crawl("BothBot/1.0", onTheList)).proof(), want)
	}
	s.load("http:// {\nweb_bot_auth {\n%s}\nimport verdict\n}", both)
	s.expect("verified", sentTo(crawl("BothBot/1.0", onTheList), "http://other.test/"))
}

func TestCrawlerInTheCatalogCanBeAmendedOrHidden(t *testing.T) {
	s, bot := newCatalogSite(t), newBot(t)
	s.serve("crawlers\nagent googlebot {\naddresses %s\npurpose training\n}", unproved)
	got := s.gives("address", "Googlebot-Image/1.0", unproved)
	equal(t, "the amended bot", got.Name+" "+got.Operator+" "+got.Purpose, "googlebot google training")
	s.gives("dns", asGooglebot, inDNS)
	s.gives("impostor", asGooglebot, onTheList)

	s.write("partner.pem", bot.Key.PublicPEM())
	for _, own := range []string{"agent googlebot " + bot.URL, "key googlebot DIR/partner.pem", strings.Replace(mtlsTrust, "crawler", "googlebot", 1)} {
		s.serve("crawlers\n%s", own)
		s.gives("unsigned", asGooglebot, onTheList)
		s.gives("address", asGPTBot, onTheList)
	}

	s.serve("crawlers\nagent mine {\nuser_agent googlebot\naddresses %s\n}", unproved)
	equal(t, "the site's token", s.gives("address", asGooglebot, unproved).Name, "mine")
	equal(t, "the catalog's other token", s.gives("address", "Googlebot-Image/1.0", onTheList).Name, "googlebot")
}

func TestCrawlerInMatchersLogsMetricsAndStatus(t *testing.T) {
	s := newCatalogSite(t)
	s.load(`https://a.test {
		import tls
		log
		web_bot_auth {
			crawlers
		}
		@dns web_bot_auth {
			method signature dns
		}
		@googlebot web_bot_auth googlebot
		route {
			respond @dns "by DNS"
			respond @googlebot googlebot
			respond nobody
		}
	}`)
	for addr, want := range map[string]string{onTheList: "googlebot", inDNS: "by DNS", unproved: "nobody"} {
		equal(t, addr, s.do(crawl(asGooglebot, addr)).body, want)
	}
	eventually(t, "all are logged", func() bool { return s.logCount(`"web_bot_auth":{`) == 3 })
	contains(t, s.log(), `"status":"verified","reason":"","name":"googlebot"`, `"method":"address","claimed":"googlebot"`, `"method":"dns","claimed":"googlebot"`,
		`"status":"invalid","reason":"impostor","name":""`, `"method":"","claimed":"googlebot"`, `"claimed_purpose":"search"`,
		`"detail":"the address is not one of the bot's"`, `"client":"`+unproved+`"`)
	for series, want := range map[string]float64{
		`verdicts_total{name="googlebot",reason="",status="verified"}`:        2,
		`verdicts_total{name="googlebot",reason="impostor",status="invalid"}`: 1,
		`verified_total{method="address",name="googlebot"}`:                   1,
		`verified_total{method="dns",name="googlebot"}`:                       1,
		`fetches_total{outcome="ok"}`:                                         1,
	} {
		equal(t, series, s.metric(series), want)
	}
	var states []string
	for _, bot := range s.status().Bots {
		if bot.Name == "googlebot" {
			states = append(states, fmt.Sprint(bot.Proofs))
			equal(t, "verdicts", fmt.Sprint(bot.Verdicts), "map[impostor:1 verified:2]")
		}
	}
	contains(t, fmt.Sprint(states), "fresh", "pinned")
}
