package integration

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

func TestWhenTheCatalogApplies(t *testing.T) {
	builtin, other := newBot(t), newBot(t)
	withCatalog(t, verifier.Bot{Name: "builtin", URL: builtin.URL})
	r := newRig(t)
	r.keystoreOpts = "allow_networks 127.0.0.1"
	r.write("key.pem", other.Key.PublicPEM())
	r.write("registry.txt", []byte(other.URL))
	for options, want := range map[string]string{
		"": "builtin", "challenge": "builtin", "discover": "builtin", "key k DIR/key.pem\ncatalog": "builtin",
		"agent bot " + other.URL: "unknown_agent", "key k DIR/key.pem": "unknown_agent", "registry DIR/registry.txt": "unknown_agent",
		"deny builtin": "denied", "key k DIR/key.pem\ndiscover\ndeny builtin": "denied",
	} {
		r.serve("%s", options)
		got := r.verdict(builtin.Signature().Apply(home()))
		equal(t, options, got.Name+got.Reason, want)
	}
}

func TestCatalogAgent(t *testing.T) {
	bot := newBot(t)
	withCatalog(t, verifier.Bot{Name: "builtin", Operator: "acme", Purpose: "search", URL: bot.URL})
	r := newRig(t)
	r.load("https://a.test {\nimport tls\nweb_bot_auth\nimport verdict\n}")
	r.expect("unsigned", home())
	equal(t, "fetches before first use", bot.Fetches.Load(), 0)
	got := r.expect("verified", bot.Signature().Apply(home()))
	equal(t, "labels", got.Name+got.Operator+got.Purpose, "builtinacmesearch")

	r.serve("catalog\nagent mine %s", bot.URL)
	got = r.expect("verified", bot.Signature().Apply(home()))
	equal(t, "labels when overridden", got.Name+got.Operator+got.Purpose, "mine")
}

func TestDeny(t *testing.T) {
	r, bot, other, pinned := newRig(t), newBot(t), newBot(t), testbot.NewKey()
	trust := fmt.Sprintf("agent bot %s\nagent other %s\nkey pinned %s\n", bot.URL, other.URL, r.write("key.pem", pinned.PublicPEM()))
	for _, entry := range []string{"bot", strings.ToUpper(bot.URL) + "/", bot.ID() + "?x", bot.Key.Thumbprint} {
		for _, global := range []bool{false, entry != "bot"} {
			if r.keystoreOpts = ""; global {
				r.keystoreOpts = "deny " + entry
				r.serve("%s", trust)
			} else {
				r.serve("%sdeny %s", trust, entry)
			}
			r.expect("denied", bot.Signature().Apply(home()))
			r.expect("verified", other.Signature().Apply(home()))
		}
	}
	r.serve("%sdeny pinned", trust)
	r.expect("denied", testbot.NewSignature(pinned, "").Apply(home()))
}

func TestRegistry(t *testing.T) {
	r, list, named, remote, local, stranger := newRig(t), newBot(t), newBot(t), newBot(t), newBot(t), newBot(t)
	r.keystoreOpts = "allow_networks 127.0.0.1"
	local.Handle(func(w http.ResponseWriter, req *http.Request) {
		equal(t, "fetched", req.RequestURI, "/keys?listed")
		fmt.Fprint(w, local.Key.JWK())
	})
	list.Fail()
	r.serve("agent named %s\nregistry %s/list\nregistry %s", named.URL, list.URL,
		r.write("registry.txt", []byte("\ufeff# saved on Windows\r\n\r\n  "+local.URL+"/keys?listed \r\nnot a URL\r\n"+named.ID()+"?other")))

	got := r.expect("verified", testbot.NewSignature(local.Key, `"`+local.URL+`/keys?chosen"`).Apply(home()))
	equal(t, "identity", got.Name+got.Agent, local.URL+"/keys")
	equal(t, "name of a configured agent", r.expect("verified", named.Signature().Apply(home())).Name, "named")
	r.expect("directory_unavailable", remote.Signature().Apply(home()))
	contains(t, r.log(), "registry has entries that were skipped", "line 4", "registry is failing")

	list.Publish(remote.URL, "Content-Type", "text/plain")
	r.write("registry.txt", nil)
	r.refresh("")
	equal(t, "fetches before first use", remote.Fetches.Load(), 0)
	r.expect("verified", remote.Signature().Apply(home()))
	r.expect("unknown_agent", testbot.NewSignature(local.Key, `"`+local.URL+`/keys"`).Apply(home()))
	r.expect("unknown_agent", stranger.Signature().Apply(home()))
	equal(t, "fetches of an unlisted agent", stranger.Fetches.Load(), 0)
}

func TestUnlistedAgentsMustBePublic(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	port := bot.URL[strings.LastIndex(bot.URL, ":"):]
	spellings := []string{bot.URL, "https://localhost" + port, "https://[::ffff:127.0.0.1]" + port}
	r.write("registry.txt", []byte(strings.Join(spellings, "\n")))
	sites := func(options string) string {
		return verdictSite(options) + strings.Replace(verdictSite("agent bot "+bot.URL), "a.test", "b.test", 1)
	}
	for _, options := range []string{"discover", "registry DIR/registry.txt"} {
		r.keystoreOpts = "allow_networks 127.0.0.0/8"
		r.load("%s", sites(options))
		equal(t, "name", r.expect("verified", bot.Signature().Apply(home())).Name, "")

		// Neither what was fetched under another policy counts, nor what another site lists.
		r.keystoreOpts = "allow_networks 127.0.0.2/32"
		r.load("%s", sites(options))
		r.expect("verified", bot.Signature().Apply(get("https://b.test/")))
		r.refresh("bot")
		before := bot.Fetches.Load()
		for _, url := range spellings {
			r.expect("directory_unavailable", testbot.NewSignature(bot.Key, `"`+url+`"`).Apply(home()))
		}
		equal(t, "fetches", bot.Fetches.Load(), before)
	}
	contains(t, r.log(), "allow_networks would permit it")
}

func TestMatcher(t *testing.T) {
	r, search, relay, stranger := newRig(t), newBot(t), newBot(t), newBot(t)
	r.keystoreOpts = "allow_networks 127.0.0.1"
	var lines strings.Builder
	for i, matcher := range []string{
		"web_bot_auth", "web_bot_auth search", "web_bot_auth relay " + stranger.URL + "/", "web_bot_auth {\noperator openai\n}",
		"web_bot_auth {\noperator acme\npurpose search\n}", "not web_bot_auth",
		"`web_bot_auth()`", "`web_bot_auth('search', '" + stranger.URL + "') && path('/')`",
	} {
		fmt.Fprintf(&lines, "@m%d %s\nheader @m%[1]d +Matched %[1]d\n", i, matcher)
	}
	r.load("https://a.test {\nimport tls\nweb_bot_auth {\ndiscover\nagent search %s {\noperator acme\npurpose search\n}\nagent relay %s {\noperator acme\nintermediary openai\n}\n}\n%s}",
		search.URL, relay.URL, &lines)

	for want, req := range map[string]*http.Request{
		"0 1 4 6 7": search.Signature().Apply(home()),
		"0 2 6":     relay.Signature().Apply(home("Forwarded", `for="openai"`)),
		"0 2 3 6":   relay.Signature().Cover("forwarded").Apply(home("Forwarded", `for="openai"`)),
		"0 2 6 7":   stranger.Signature().Apply(home()),
		"5":         forged(search).Apply(home()),
	} {
		equal(t, "matched", strings.Join(slices.Sorted(slices.Values(r.do(req).header["Matched"])), " "), want)
	}
}

func TestMatcherMistakes(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	site := func(host, handler, matcher string) string {
		return fmt.Sprintf("https://%s {\nimport tls\n%s\n@m %s\nrespond @m matched\n}\n", host, handler, matcher)
	}
	handler := func(name string) string { return "web_bot_auth {\nagent " + name + " " + bot.URL + "\n}" }
	for _, matcher := range []string{"web_bot_auth chatgpt", "web_bot_auth {\noperator openai\n}", "web_bot_auth {\npurpose search\n}", "`web_bot_auth('chatgpt')`"} {
		contains(t, fmt.Sprint(r.tryLoad(site("a.test", handler("bot"), matcher))), "which no web_bot_auth handler has", "catalog")
	}
	contains(t, fmt.Sprint(r.tryLoad(site("a.test", handler("bot"), "`web_bot_auth({path})`"))), "takes names and URLs in quotes")

	r.load("%s", site("a.test", handler("bot"), "web_bot_auth bot")+site("b.test", handler("other"), "web_bot_auth bot")+site("example.com", "", "web_bot_auth"))
	for range 3 {
		for host, want := range map[string]string{"a.test": "matched", "b.test": "", "example.com": ""} {
			equal(t, host, r.do(bot.Signature().Apply(get("https://"+host+"/"))).body, want)
		}
	}
	equal(t, "warnings of no handler", r.logCount("before any web_bot_auth handler"), 1)
	equal(t, "warnings of no name", r.logCount("the handler that ran does not have"), 1)
}

func TestDiscoveryNeverChoosesAListedAgentsKeys(t *testing.T) {
	r, list, host, tenant := newRig(t), newBot(t), newBot(t), testbot.NewKey()
	host.Handle(func(w http.ResponseWriter, req *http.Request) {
		fmt.Fprint(w, map[string]string{"listed": host.Key.JWK(), "other": tenant.JWK()}[req.URL.RawQuery])
	})
	impostor := func() *http.Request { return testbot.NewSignature(tenant, `"`+host.URL+`/keys?other"`).Apply(home()) }
	list.Fail()
	r.keystoreOpts = "allow_networks 127.0.0.1"
	r.serve("discover\nregistry %s/list", list.URL)
	r.expect("directory_unavailable", impostor())

	list.Publish(host.URL + "/keys?listed")
	r.refresh("")
	r.expect("unknown_key", impostor())
}

func TestReloadAppliesARegistryFile(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.keystoreOpts = "allow_networks 127.0.0.1"
	r.serve("registry %s", r.write("registry.txt", []byte(bot.URL)))
	r.warm(bot)
	r.serve("registry %s", r.write("registry.txt", []byte("# removed")))
	r.expect("unknown_agent", bot.Signature().Apply(home()))
}

func TestDeniedAgentCannotReturnUnderItsKeysURL(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.keystoreOpts = "allow_networks 127.0.0.1"
	r.serve("agent bot https://bot.example {\nkeys_url %s\n}\ndiscover\ndeny bot", bot.URL)
	r.expect("denied", bot.Signature().Apply(home()))
}

func TestOperatorsNameHidesTheCatalogs(t *testing.T) {
	builtin, other, partner := newBot(t), newBot(t), newBot(t)
	withCatalog(t, verifier.Bot{Name: "exa", Operator: "exa", Purpose: "search", URL: builtin.URL}, verifier.Bot{Name: "other", URL: other.URL})
	r := mtlsRig(t)
	certified := mtlsBot(mtlsCertificate("bot.test"))
	signed := func() placeholders { return r.verdict(partner.Signature().Apply(home())) }
	for line, ask := range map[string]func() placeholders{
		"agent exa " + partner.URL:                               signed,
		"key exa " + r.write("key.pem", partner.Key.PublicPEM()): signed,
		strings.Replace(mtlsTrust, "crawler", "exa", 1):          func() placeholders { return certified.client(t, r).verdict(home()) },
	} {
		for _, options := range []string{"catalog\n" + line, line + "\ncatalog"} {
			r.serve("%s", options)
			got := ask()
			equal(t, "labels with "+options, got.Name+got.Operator+got.Purpose, "exa")
			r.expect("unknown_agent", builtin.Signature().Apply(home()))
			r.warm(other)
		}
	}
}

func TestLinesWithOneNameDescribeOneBot(t *testing.T) {
	r, bot, pinned := mtlsRig(t), newBot(t), testbot.NewKey()
	r.serve("key crawler %s\nagent crawler %s {\noperator acme\npurpose search\n}\n%s%s", r.write("key.pem", pinned.PublicPEM()), bot.URL,
		mtlsTrust, strings.Replace(mtlsTrust, "bot.test", "other.test", 1))
	for proof, got := range map[string]placeholders{
		"a fetched key":       r.verdict(bot.Signature().Apply(home())),
		"a pinned key":        r.verdict(testbot.NewSignature(pinned, "").Apply(home())),
		"a certificate":       mtlsBot(mtlsCertificate("bot.test")).client(t, r).verdict(home()),
		"another certificate": mtlsBot(mtlsCertificate("other.test")).client(t, r).verdict(home()),
	} {
		equal(t, proof, got.Name+" "+got.Operator+" "+got.Purpose, "crawler acme search")
	}
}
