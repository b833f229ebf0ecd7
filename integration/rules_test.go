package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// wholePolicy uses each kind of rule once. It is the example that the manual starts with.
const wholePolicy = "crawlers\nblock impostors purpose=training\nrobots DIR/robots.txt\nlimit * 10/s\nidentity_headers"

const privateIsDisallowed = "User-agent: *\nDisallow: /private/\n"

// echoBotFields answers with the headers and trailers that an application could take for X-Bot-*.
func echoBotFields(w http.ResponseWriter, req *http.Request) {
	_, _ = io.Copy(io.Discard, req.Body)
	var fields []string
	for _, header := range []http.Header{req.Header, req.Trailer} {
		for name, values := range header {
			if strings.Contains(strings.ToLower(name), "bot") && len(values) > 0 {
				fields = append(fields, name+"="+strings.Join(values, ","))
			}
		}
	}
	slices.Sort(fields)
	fmt.Fprint(w, strings.Join(fields, " "))
}

func TestWholePolicyOnEveryProtocol(t *testing.T) {
	for _, protocol := range []string{"HTTP/1.1", "HTTP/2.0", "HTTP/3.0"} {
		t.Run(protocol, func(t *testing.T) {
			r := newRulesRig(t)
			r.write("robots.txt", []byte(privateIsDisallowed))
			r.dns.PTR("198.51.100.9", "spider.yandex.com.")
			r.dns.Host("spider.yandex.com.", "198.51.100.9")
			r.site(wholePolicy, "header Protocol {http.request.proto}")
			r.client = r.protocols()[protocol]

			person := r.answers(200, personsVisit("/private/a"))
			equal(t, "protocol", person.header.Get("Protocol"), protocol)
			equal(t, "a person", person.body, "X-Bot-Status=unsigned")
			equal(t, "a person's Cache-Control", person.header.Get("Cache-Control"), "")

			signer := r.answers(200, r.signed("exa", personsVisit("/")))
			equal(t, "a signer", signer.body, "X-Bot-Agent="+r.signers["exa"].ID()+
				" X-Bot-Method=signature X-Bot-Name=exa X-Bot-Operator=exa X-Bot-Purpose=search X-Bot-Status=verified")
			r.answers(403, r.signed("exa", personsVisit("/private/a")))
			r.answers(200, r.signed("chatgpt", personsVisit("/private/a"))) // It acts for a person.

			listed := r.answers(200, realCrawler("Googlebot", "/"))
			equal(t, "a listed address", listed.body, "X-Bot-Method=address X-Bot-Name=googlebot X-Bot-Operator=google X-Bot-Purpose=search X-Bot-Status=verified")
			equal(t, "its Cache-Control", listed.header.Get("Cache-Control"), "private")
			r.answers(403, realCrawler("Googlebot", "/private/a"))
			contains(t, r.answers(200, visitFrom("198.51.100.9", botsHeader("YandexBot"), "/")).body, "X-Bot-Method=dns X-Bot-Name=yandexbot")

			equal(t, "a claim without a proof", r.answers(200, fakeCrawler("MJ12bot", "/")).body, "X-Bot-Status=unverified")
			r.answers(403, fakeCrawler("MJ12bot", "/private/a"))
			equal(t, "a forged signature", r.answers(200, forged(r.signers["exa"]).Apply(personsVisit("/"))).body, "X-Bot-Status=invalid")

			for _, refused := range []func(path string) *http.Request{
				func(path string) *http.Request { return fakeCrawler("Googlebot", path) },
				func(path string) *http.Request { return realCrawler("GPTBot", path) },
				func(path string) *http.Request { return fakeCrawler("Bytespider", path) },
				func(path string) *http.Request {
					return visitFrom(crawlerHome+", "+remotePeer, botsHeader("GPTBot"), path)
				},
			} {
				r.answers(403, refused("/"))
				contains(t, r.answers(200, refused("/robots.txt")).body, "User-agent: GPTBot\n", "User-agent: Google-Extended\n", "Disallow: /\n\n"+privateIsDisallowed)
			}

			eventually(t, "the limit is reached", func() bool {
				return strings.Contains(concurrently(30, func(int) string { return fmt.Sprint(r.do(realCrawler("bingbot", "/")).status) }), "429")
			})
			for range 10 {
				r.answers(200, realCrawler("Applebot", "/"))
			}
			equal(t, "people", concurrently(30, func(int) string { return fmt.Sprint(r.do(personsVisit("/")).status) }), "map[200:30]")
		})
	}
}

func TestWholePolicySparesASearchEngineThatItCannotProve(t *testing.T) {
	r := newRulesRig(t)
	r.write("robots.txt", []byte(privateIsDisallowed))
	r.site(wholePolicy)
	spared := func(why string, req *http.Request) {
		t.Helper()
		equal(t, why, r.answers(200, req).body, "X-Bot-Status=unverified")
	}
	googlebot := botsHeader("Googlebot")
	spared("behind a private proxy", visitFrom("10.0.0.1", googlebot, "/"))
	spared("behind a CDN that is not trusted", visitFrom(crawlerHome+", "+remotePeer, googlebot, "/"))
	spared("at an address that cannot be read", visitFrom(crawlerHome+", unknown", googlebot, "/"))
	r.lists.Fail()
	spared("while its list is down", realCrawler("bingbot", "/"))
	r.dns.Fail()
	spared("while DNS is down", realCrawler("YandexBot", "/"))
}

func TestUpstreamNeverReceivesForgedIdentityHeaders(t *testing.T) {
	r := newRulesRig(t)
	r.site("crawlers\nidentity_headers\nblock gptbot", "handle_errors {\nreverse_proxy "+r.app+"\n}")
	forge := func(req *http.Request) *http.Request {
		for _, name := range []string{"X-Bot-Name", "x-bot-status", "X-BOT-AGENT", "X-Bot-Invented", "X_Bot_Name", "X-Bot_Purpose", "X.Bot.Name"} {
			req.Header[name] = []string{"googlebot", "{http.webbotauth.name}"}
		}
		return req
	}
	const bingbot = "X-Bot-Method=address X-Bot-Name=bingbot X-Bot-Operator=microsoft X-Bot-Purpose=search X-Bot-Status=verified"
	for protocol, client := range r.protocols() {
		equal(t, protocol+", a person", r.doWith(client, forge(personsVisit("/"))).body, "X-Bot-Status=unsigned")
		equal(t, protocol+", an impostor", r.doWith(client, forge(fakeCrawler("Googlebot", "/"))).body, "X-Bot-Status=invalid")
		equal(t, protocol+", another bot", r.doWith(client, forge(realCrawler("bingbot", "/"))).body, bingbot)
		equal(t, protocol+", an error route", r.doWith(client, forge(fakeCrawler("GPTBot", "/"))).body, "X-Bot-Status=invalid")

		upload := request(http.MethodPost, "https://a.test/", io.MultiReader(strings.NewReader("body")))
		upload.Trailer = http.Header{"X-Bot-Name": {"googlebot"}, "Robot-Checksum": {"1"}}
		got := r.doWith(client, upload).body
		equal(t, protocol+", a trailer", strings.TrimPrefix(got, "Robot-Checksum=1 "), "X-Bot-Status=unsigned")
		if protocol == "HTTP/1.1" {
			contains(t, got, "Robot-Checksum=1")
		}
	}
	for _, connection := range [][]string{{"X-Bot-Name, X-Bot-Status"}, {"keep-alive,x-bot-name"}, {"keep-alive", "X-BOT-STATUS"}} {
		req := realCrawler("bingbot", "/")
		req.Header["Connection"] = connection
		equal(t, fmt.Sprint("with Connection: ", connection), r.do(req).body, bingbot)
	}

	r.site("identity_headers robot-")
	equal(t, "another prefix", r.do(home("Robot-Name", "exa")).body, "Robot-Status=unsigned")
}

func TestExemptFreesFromBlockAndRobotsButNotFromLimit(t *testing.T) {
	r := newRulesRig(t)
	r.write("robots.txt", []byte(privateIsDisallowed))
	r.site("crawlers\nblock purpose=training\nblock mj12bot\nexempt ccbot\nexempt operator=google\nrobots DIR/robots.txt\nlimit ccbot 2/h")
	r.answers(200, realCrawler("CCBot", "/"))
	r.answers(200, realCrawler("CCBot", "/private/a"))
	r.answers(429, realCrawler("CCBot", "/"))
	r.answers(200, realCrawler("Googlebot", "/private/a"))
	r.answers(403, fakeCrawler("CCBot", "/"))
	r.answers(403, fakeCrawler("Googlebot", "/private/a"))
	r.answers(403, realCrawler("GPTBot", "/"))
	r.answers(403, fakeCrawler("MJ12bot", "/"))
	served := r.answers(200, personsVisit("/robots.txt")).body
	contains(t, served, "GPTBot", "MJ12bot", "Applebot-Extended")
	equal(t, "an exempt bot is in "+served, strings.Contains(served, "CCBot") || strings.Contains(served, "Google-Extended"), false)
}

func TestActionsAreRecordedWhetherEnforcedOrObserved(t *testing.T) {
	for _, observe := range []string{"", "observe"} {
		r := newRulesRig(t)
		r.write("robots.txt", []byte("User-agent: *\nUser-agent: Scrapy\nDisallow: /verdict/private\n"))
		r.site("crawlers\nblock impostors purpose=training\nrobots DIR/robots.txt\nlimit * 1/h\n"+observe,
			"log\nhandle_errors {\nimport verdict\n}")
		equal(t, "the action for a person", r.verdict(personsVisit("/verdict/private")).Action, "")
		equal(t, "the action within the limit", r.verdict(realCrawler("bingbot", "/verdict")).Action, "")
		for _, c := range []struct {
			req                *http.Request
			name, action, rule string
		}{
			{realCrawler("GPTBot", "/verdict"), "gptbot", "blocked", "block purpose=training"},
			{fakeCrawler("Googlebot", "/verdict"), "googlebot", "blocked", "block impostors"},
			{realCrawler("Googlebot", "/verdict/private"), "googlebot", "disallowed", "Disallow: /verdict/private"},
			{fakeCrawler("Scrapy", "/verdict/private"), "", "disallowed", "Disallow: /verdict/private"},
			{realCrawler("bingbot", "/verdict"), "bingbot", "limited", "limit * 1/h"},
		} {
			refused := observe == ""
			logged := fmt.Sprintf(`"rule":%q,"refused":%t`, c.rule, refused)
			before := r.logCount(logged)
			got := r.do(c.req)
			equal(t, c.rule+" refuses", got.status != http.StatusOK, refused)
			equal(t, "Retry-After is sent", got.header.Get("Retry-After") != "", refused && c.action == "limited")
			equal(t, "the placeholder", r.decode(got).Action, c.action)
			eventually(t, logged+" is logged", func() bool { return r.logCount(logged) == before+1 })
			contains(t, r.log(), fmt.Sprintf(`"claimed":%q,"action":%q`, c.name, c.action))
			equal(t, "the metric", r.metric(fmt.Sprintf(`actions_total{action=%q,name=%q,refused="%t"}`, c.action, c.name, refused)), 1)
		}
		equal(t, "robots.txt names the blocked bots", strings.Contains(r.do(personsVisit("/robots.txt")).body, "GPTBot"), observe == "")
		r.stop()
	}
}

func TestHandleErrorsDressesRefusals(t *testing.T) {
	r := newRulesRig(t)
	r.site("crawlers\nblock gptbot\nlimit * 1/h", `handle_errors 403 429 {
		respond "{err.status_code} {http.webbotauth.claimed} is {http.webbotauth.action}"
	}`)
	equal(t, "a block", r.answers(403, realCrawler("GPTBot", "/")).body, "403 gptbot is blocked")
	r.answers(200, realCrawler("bingbot", "/"))
	limited := r.answers(429, realCrawler("bingbot", "/"))
	equal(t, "a limit", limited.body, "429 bingbot is limited")
	if wait := limited.header.Get("Retry-After"); len(wait) != 4 || wait < "3500" || wait > "3600" {
		t.Errorf("Retry-After is %q, and not about an hour", wait)
	}

	r.site("crawlers\nblock gptbot", "handle_errors 404 {\nrespond lost\n}")
	equal(t, "an error route for another status", r.answers(403, realCrawler("GPTBot", "/")).body, "")
}

func TestRequireAsksACrawlerThatItCannotCheckToComeBack(t *testing.T) {
	for _, errorRoutes := range []string{"", "handle_errors {\nrespond {http.webbotauth.reason}\n}"} {
		r := newRulesRig(t)
		r.site("crawlers\nrequire purpose=search\nrequire operator=anthropic\nexempt *\nobserve", errorRoutes)
		r.answers(200, realCrawler("Googlebot", "/"))
		r.answers(200, realCrawler("ClaudeBot", "/"))
		r.answers(200, r.signed("exa", personsVisit("/")))
		r.answers(403, personsVisit("/"))
		r.answers(403, fakeCrawler("Googlebot", "/"))
		r.answers(403, realCrawler("Kagibot", "/")) // Nothing can prove it.

		r.lists.Fail()
		r.answers(403, realCrawler("GPTBot", "/")) // It would not be admitted.
		r.answers(403, visitFrom("10.0.0.1", botsHeader("GPTBot"), "/"))
		for reason, req := range map[string]*http.Request{
			"addresses_unavailable": realCrawler("bingbot", "/"),
			"unknown_client":        visitFrom("10.0.0.1", botsHeader("Googlebot"), "/"),
		} {
			got := r.answers(503, req)
			equal(t, "Retry-After", got.header.Get("Retry-After"), "30")
			equal(t, "the body is "+reason, got.body == reason, errorRoutes != "")
		}
		r.stop()
	}
}

func TestImpostorsCannotSpendARealBotsBudget(t *testing.T) {
	r := newRulesRig(t)
	r.site("crawlers\nlimit * 2/h")
	fake := func(address string) *http.Request { return visitFrom(address, botsHeader("GPTBot"), "/") }
	r.answers(200, fake("2001:db8::1"))
	r.answers(200, fake("2001:db8::2"))
	r.answers(429, fake("2001:db8::3"))
	r.answers(429, visitFrom("2001:db8::3", botsHeader("ClaudeBot"), "/"))
	r.answers(200, visitFrom("2001:db8::3", personsBrowser, "/"))
	for range 3 {
		r.do(forged(r.signers["exa"]).Apply(personsVisit("/")))
		r.do(fake(crawlerHome + ", " + remotePeer))
		r.do(fake("unknown"))
	}
	flood := func(network int) {
		t.Helper()
		equal(t, "a flood of clients", concurrently(100, func(i int) string {
			return fmt.Sprint(r.do(fake(fmt.Sprintf("2001:db8:%x:%x::1", network, i))).status)
		}), "map[200:100]")
	}
	flood(1)
	for _, status := range []int{200, 200, 429} {
		r.answers(status, realCrawler("GPTBot", "/"))
		r.answers(status, r.signed("exa", personsVisit("/")))
	}
	flood(2)
	r.answers(429, fake("203.0.113.8")) // The real bot has one budget for all its addresses.
}

func TestBotsBehindAnUntrustedProxyDoNotStarveEachOther(t *testing.T) {
	r := newRulesRig(t)
	r.site("crawlers\nlimit * 1/h")
	for _, proxy := range []string{"172.17.0.1", crawlerHome + ", " + remotePeer} {
		for _, token := range []string{"MJ12bot", "GPTBot", "Googlebot"} {
			r.answers(200, visitFrom(proxy, botsHeader(token), "/"))
			r.answers(429, visitFrom(proxy, botsHeader(token), "/"))
		}
	}
}

func TestBudgetsAreForOneSiteAndSurviveAReload(t *testing.T) {
	r := newRulesRig(t)
	const options = "crawlers\nlimit bingbot 2/h\nlimit * 1/h"
	r.site(options)
	r.answers(200, realCrawler("bingbot", "/"))
	r.answers(200, realCrawler("Googlebot", "/"))
	r.answers(200, fakeCrawler("Googlebot", "/"))

	r.load("%s", strings.Replace(r.siteText(options), "a.test", "example.com", 1)+r.siteText(options+"\nblock gptbot"))
	r.answers(200, realCrawler("bingbot", "/"))
	r.answers(429, realCrawler("bingbot", "/"))
	r.answers(429, realCrawler("Googlebot", "/"))
	r.answers(429, fakeCrawler("Googlebot", "/"))
	r.answers(200, get("https://example.com/", "User-Agent", botsHeader("Googlebot"), "X-Forwarded-For", crawlerHome))

	r.site("crawlers\nlimit * 3/h")
	r.answers(200, realCrawler("bingbot", "/"))
	r.answers(429, realCrawler("bingbot", "/"))
}

func TestMistakesInRulesFailAtLoadWithTheirLine(t *testing.T) {
	r := newRulesRig(t)
	r.write("page.txt", []byte("<!DOCTYPE html><title>Not found</title>"))
	for options, want := range map[string]string{
		"crawlers\nblock gptbot\nblock GPTBot":        "did you mean gptbot?",
		"crawlers\nblock training":                    "did you mean purpose=training?",
		"crawlers\nblock purpose=ai":                  `no bot with the purpose "ai"`,
		"crawlers\nexempt operator=nobody":            `no bot with the operator "nobody"`,
		"crawlers\nblock gptbot\nblock colour=red":    `"colour=red" is not a bot's name`,
		"crawlers\nblock purpose=":                    `"purpose=" is not a bot's name`,
		"crawlers\nblock gptbot,ccbot":                `named "gptbot,ccbot"`,
		"crawlers\nblock http://bot.example":          "https",
		"crawlers\nblock":                             "block",
		"crawlers\nblock impostors\nexempt impostors": "only block and limit take impostors",
		"crawlers\nrequire impostors":                 "only block and limit take impostors",
		"crawlers\nrequire bytespider":                "no request can be verified as bytespider",
		"catalog\nrequire https://bot.example":        "add an agent line",
		"catalog\nblock gptbot":                       "crawlers",
		"catalog\nblock purpose=training":             "crawlers",
		"catalog\nblock impostors":                    "cannot tell impostors",
		"crawlers\nlimit gptbot 1/s\nlimit gpt 1/s":   `named "gpt"`,
		"crawlers\nlimit gptbot 1/s\nlimit * 10":      `"10" is not a rate`,
		"crawlers\nlimit * 0/s":                       "use block",
		"crawlers\nlimit * 10/fortnight":              "needs a period",
		"crawlers\nlimit 10/s":                        "as in: limit * 10/s",
		"crawlers\nrobots DIR/missing.txt":            "missing.txt",
		"crawlers\nrobots DIR/page.txt":               "an HTML page",
		"crawlers\nidentity_headers X-":               "X-Forwarded-For",
		"crawlers\nidentity_headers Bot":              `end in "-"`,
	} {
		_, err := adapt([]byte("a.test {\nweb_bot_auth {\n" + strings.ReplaceAll(options, "DIR", r.dir) + "\n}\n}"))
		contains(t, fmt.Sprint(err), want, fmt.Sprint("Caddyfile:", 3+strings.Count(options, "\n")))
	}
	contains(t, fmt.Sprint(r.tryLoad(r.siteText("robots https://a.test/robots.txt"))), "the site's own robots.txt")
}

func TestRulesInJSON(t *testing.T) {
	r := newRulesRig(t)
	adapted := string(testbot.Must(adapt(r.caddyfile(r.siteText("crawlers")))))
	withOptions := func(options string) error {
		return r.loadJSON([]byte(strings.Replace(adapted, `"crawlers":true`, `"crawlers":true,`+options, 1)))
	}
	file := testbot.Must(json.Marshal(r.write("robots.txt", []byte(privateIsDisallowed))))
	equal(t, "loading", withOptions(fmt.Sprintf(`"block": ["impostors", "purpose=training"], "exempt": ["ccbot"], "robots": %s,
		"limits": [{"who": ["*"], "rate": "1/h"}], "identity_headers": "X-Bot-"`, file)), nil)
	for options, want := range map[string]string{
		`"block": ["GPTBot"]`:             "did you mean gptbot?",
		`"block": [""]`:                   "is not a bot's name",
		`"limits": [{"rate": "1/s"}]`:     "say which bots",
		`"limits": [{"who": ["gptbot"]}]`: "is not a rate",
		`"robots": "missing.txt"`:         "missing.txt",
	} {
		contains(t, fmt.Sprint(withOptions(options)), want)
	}
	r.answers(403, fakeCrawler("Googlebot", "/"))
	r.answers(403, realCrawler("GPTBot", "/"))
	r.answers(403, realCrawler("Googlebot", "/private/a"))
	contains(t, r.answers(200, realCrawler("CCBot", "/private/a")).body, "X-Bot-Name=ccbot")
	r.answers(429, realCrawler("CCBot", "/"))
}
