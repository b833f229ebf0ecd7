package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	_ "github.com/mholt/caddy-ratelimit" // for a released recipe

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

var fencedCaddyfile = regexp.MustCompile("(?s)```caddyfile\n(.*?)```")

// kitchen runs the recipes with loopback stand-ins for their bots and upstreams.
type kitchen struct {
	*rig
	*localCatalog
	section string // of the page, with the recipe in it
	recipe  string
	swapped []string // pairs of text in the recipe and what stands in for it
}

func newKitchen(t *testing.T, section string) *kitchen {
	k := &kitchen{localCatalog: withLocalCatalog(t), rig: newRig(t), section: section, recipe: fencedCaddyfile.FindStringSubmatch(section)[1]}
	k.signers["partner"], k.signers["rogue"] = newBot(t), newBot(t)
	for _, name := range []string{"app", "articles", "prerender"} {
		k.swap(name+":8080", upstream(t, func(w http.ResponseWriter, req *http.Request) {
			w.Header().Set("Cache-Control", "public")
			fmt.Fprint(w, strings.Join(append([]string{name}, req.Header["X-Bot-Name"]...), " "))
		}))
	}
	k.swap("https://partner.example", k.signers["partner"].URL)
	k.swap("https://rogue.example", k.signers["rogue"].URL)
	k.swap("partner.pem", k.write("partner.pem", k.signers["partner"].Key.PublicPEM()))
	k.swap("robots robots.txt", "robots "+k.write("robots.txt", []byte(privateIsDisallowed)))
	k.swap("example.com {", fmt.Sprintf("example.com {\ntls %s/site.pem %[1]s/site.pem", k.dir))
	k.swap("\n:8080", fmt.Sprint("\n:", k.http))
	return k
}

func (k *kitchen) swap(text, standIn string) { k.swapped = append(k.swapped, text, standIn) }

// cook loads the recipe, with the rig's global options, certificate authority and DNS server added.
func (k *kitchen) cook() {
	k.t.Helper()
	text, hasGlobal := strings.CutPrefix(k.recipe, "{")
	if !hasGlobal {
		text = "}\n" + text
	}
	var config caddy.Config
	app := map[string]json.RawMessage{
		"ca_file":   testbot.Must(json.Marshal(filepath.Join(k.dir, "ca.pem"))),
		"resolvers": testbot.Must(json.Marshal([]string{k.dns.Addr})),
	}
	err := json.Unmarshal(testbot.Must(adapt([]byte("{"+k.globalOptions()+strings.NewReplacer(k.swapped...).Replace(text)))), &config)
	if own := config.AppsRaw["web_bot_auth"]; own != nil {
		err = json.Unmarshal(own, &app)
	}
	config.AppsRaw["web_bot_auth"] = testbot.Must(json.Marshal(app))
	if err := errors.Join(err, k.loadJSON(testbot.Must(json.Marshal(config)))); err != nil {
		k.t.Fatal(err)
	}
}

// gives checks the status and the body, and whether a page is private.
func (k *kitchen) gives(want string, req *http.Request) {
	k.t.Helper()
	got := k.do(req)
	summary := strings.TrimSpace(fmt.Sprint(got.status, " ", got.body))
	if got.status == http.StatusOK && got.header.Get("Cache-Control") == "private" {
		summary += " (private)"
	}
	equal(k.t, req.Method+" "+req.URL.String(), summary, want)
}

// givesTo is like gives, for a client at this address. The server needs the PROXY protocol.
func (k *kitchen) givesTo(peer, want string, req *http.Request) {
	k.t.Helper()
	k.client = k.from(peer)
	k.gives(want, req)
}

const recipeSite = "https://example.com/"

// claiming is a GET of a page of the recipe's site, by a client that calls itself by this token.
func (*kitchen) claiming(token, page string, header ...string) *http.Request {
	return get(recipeSite+page, append(header, "User-Agent", botsHeader(token))...)
}

// recipeTests are by the recipe's title, in the manual or among the released recipes.
var recipeTests = map[string]func(*kitchen){
	"Keep training crawlers out": func(k *kitchen) {
		k.global = proxyProtocol
		k.cook()
		k.givesTo(crawlerHome, "403", k.claiming("GPTBot", ""))
		k.givesTo(crawlerHome, "403", k.claiming("ClaudeBot", "api/items"))
		k.givesTo(remotePeer, "403", k.claiming("Bytespider", ""))
		k.givesTo(crawlerHome, "200 app (private)", k.claiming("Googlebot", ""))
		k.givesTo(crawlerHome, "200 articles (private)", k.claiming("OAI-SearchBot", "api/items"))
		k.givesTo(crawlerHome, "200 app (private)", k.claiming("ChatGPT-User", ""))
		k.givesTo(crawlerHome, "403", k.claiming("Googlebot", "private/a"))
		for _, header := range peoplesHeaders {
			k.givesTo(remotePeer, "200 app", get(recipeSite+"private/a", "User-Agent", header))
		}
		contains(k.t, k.do(k.claiming("GPTBot", "robots.txt")).body, "User-agent: GPTBot\n", "User-agent: Google-Extended\n", privateIsDisallowed)
	},
	"Refuse fake crawlers": func(k *kitchen) {
		k.global = proxyProtocol
		k.cook()
		k.givesTo(remotePeer, "403", k.claiming("Googlebot", ""))
		k.givesTo(remotePeer, "403", k.signed("rogue", k.claiming("AhrefsBot", "")))
		k.givesTo(remotePeer, "200 app (private)", k.signed("ahrefs", k.claiming("AhrefsBot", "")))
		k.givesTo(crawlerHome, "200 app (private)", k.claiming("Googlebot", ""))
		k.givesTo(remotePeer, "200 app", k.claiming("Googlebot", "", "X-Forwarded-For", crawlerHome))
		for _, header := range peoplesHeaders {
			k.givesTo(remotePeer, "200 app", get(recipeSite, "User-Agent", header))
		}
		k.lists.Fail()
		k.givesTo(crawlerHome, "200 app", k.claiming("bingbot", ""))
	},
	"Let search engines past a paywall": paywallBehindNginx,
	"Give many sites one policy": func(k *kitchen) {
		k.global = proxyProtocol
		k.swap("blog.example.org {", "a.test {\ntls "+k.dir+"/site.pem "+k.dir+"/site.pem")
		k.swap("10/s", "2/h")
		k.cook()
		for site, ccbot := range map[string]string{recipeSite: "403", "https://a.test/": "200 app ccbot (private)"} {
			k.givesTo(crawlerHome, ccbot, get(site, "User-Agent", botsHeader("CCBot")))
			k.givesTo(crawlerHome, "403", get(site, "User-Agent", botsHeader("GPTBot")))
			k.givesTo(remotePeer, "403", get(site, "User-Agent", botsHeader("Googlebot")))
			for _, want := range []string{"200 app googlebot (private)", "200 app googlebot (private)", "429"} {
				k.givesTo(crawlerHome, want, get(site, "User-Agent", botsHeader("Googlebot")))
				k.givesTo(crawlerHome, "200 app", get(site, "User-Agent", personsBrowser, "X-Bot-Name", "googlebot"))
			}
		}
	},
	"Run behind a CDN": func(k *kitchen) {
		k.swap("client_ip_headers", "listener_wrappers {\nproxy_protocol {\nallow 127.0.0.1/32\n}\ntls\n}\nclient_ip_headers")
		k.cook()
		const edge, header = "192.0.2.80", "CF-Connecting-IP"
		k.givesTo(edge, "200 app googlebot (private)", k.claiming("Googlebot", "", header, crawlerHome))
		k.givesTo(edge, "200 app naver (private)", k.signed("naver", get(recipeSite, header, remotePeer)))
		k.givesTo(edge, "200 app", get(recipeSite, header, remotePeer, "X-Bot-Name", "googlebot"))
		k.givesTo(edge, "403", k.claiming("Googlebot", "", header, remotePeer))
		k.givesTo(edge, "200 app", k.claiming("Googlebot", "", "X-Forwarded-For", crawlerHome))
		// An edge that is missing from the list is not believed, but neither is the crawler refused.
		k.givesTo(remotePeer, "200 app", k.claiming("Googlebot", "", header, crawlerHome))
		contains(k.t, k.log(), "trusted_proxies")
	},
	"Slow bots down": func(k *kitchen) {
		k.global = proxyProtocol
		k.swap("/1m", "/1h")
		k.cook()
		for token, burst := range map[string]int{"Googlebot": 600, "GPTBot": 60} {
			k.client = k.from(crawlerHome)
			passed := 0
			for passed < 2*burst && k.do(k.claiming(token, "")).status == http.StatusOK {
				passed++
			}
			equal(k.t, fmt.Sprint("a burst of ", passed, " is about ", burst), burst <= passed && passed < burst*11/10, true)
		}
		k.gives("200 app (private)", k.signed("naver", get(recipeSite)))
		k.gives("200 app", get(recipeSite))
	},
	"Let named bots past a paywall": func(k *kitchen) {
		k.cook()
		k.gives("200 articles (private)", k.signed("naver", get(recipeSite)))
		k.gives("200 (private)", k.signed("duckduckbot", request("HEAD", recipeSite, nil)))
		k.gives("200 app (private)", k.signed("naver", request("POST", recipeSite, nil)))
		k.gives("200 app (private)", k.signed("ahrefs", get(recipeSite)))
		k.gives("200 app", forged(k.signers["naver"]).Apply(get(recipeSite)))
	},
	"Serve bots other content": func(k *kitchen) {
		k.cook()
		k.gives("200 prerender (private)", k.signed("exa", get(recipeSite)))
		k.gives("200 app (private)", k.signed("chatgpt", get(recipeSite)))
	},
	"Admit one partner's POSTs": func(k *kitchen) {
		k.cook()
		full := func() *testbot.Signature { return k.signers["partner"].Signature().Cover("@method", "@path") }
		const orders = recipeSite + "orders"
		k.gives("200 app (private)", withDigest(full().Param("nonce", "n"), orders, "order"))
		k.gives("429", withDigest(full().Param("nonce", "n"), orders, "order"))
		k.gives("403", withDigest(full().Without("nonce"), orders, "order"))
		k.gives("403", withDigest(k.signers["partner"].Signature(), orders, "order"))
		k.gives("403", full().Apply(request("POST", orders, strings.NewReader("order"))))
		k.gives("403", request("POST", recipeSite+"x/../ORDERS", nil))
		k.gives("200 app", get(recipeSite))
	},
	"Block a User-Agent that claims to be a bot without its signature": func(k *kitchen) {
		claiming := func() *http.Request { return get(recipeSite, "User-Agent", "Mozilla/5.0 (compatible; AhrefsBot/7.0)") }
		k.signers["exa"].Fail()
		k.cook()
		k.gives("200 app (private)", k.signed("ahrefs", claiming()))
		k.gives("403", claiming())
		k.gives("403", k.signed("naver", claiming()))
		k.gives("403", k.signed("exa", claiming()))
		k.gives("200 app", get(recipeSite))
	},
	"Pass the identity upstream": func(k *kitchen) {
		k.cook()
		k.gives("200 app naver (private)", k.signed("naver", get(recipeSite, "Connection", "X-Bot-Name")))
		k.gives("200 app", get(recipeSite, "X-Bot-Name", "naver"))
	},
	"Ban an agent or a leaked key": func(k *kitchen) {
		k.swap("NFcWBst6DXG-N35nHdzMrioWntdzNZghQSkjHNMMSjw", k.signers["exa"].Key.Thumbprint)
		k.cook()
		for name, want := range map[string]string{"rogue": "403", "exa": "403", "ahrefs": "403", "naver": "200 app (private)"} {
			k.gives(want, k.signed(name, get(recipeSite)))
		}
	},
	"Limit each bot's rate": func(k *kitchen) {
		k.cook()
		for range 60 {
			k.gives("200 app (private)", k.signed("exa", get(recipeSite)))
			k.gives("200 app", get(recipeSite))
		}
		k.gives("429", k.signed("exa", get(recipeSite)))
		k.gives("200 app (private)", k.signed("naver", get(recipeSite)))
		k.gives("200 app", get(recipeSite))
	},
	"Limit a bot to its addresses": func(k *kitchen) {
		k.global = proxyProtocol
		k.cook()
		k.client = k.from("203.0.113.7")
		k.gives("200 app (private)", k.signed("partner", get(recipeSite)))
		k.client = k.from(remotePeer)
		k.gives("403", k.signed("partner", get(recipeSite)))
		k.gives("200 app", get(recipeSite))
	},
	"Log verdicts": func(k *kitchen) {
		k.recipe = strings.Replace(k.recipe, "app:8080", fmt.Sprint("127.0.0.1:", testbot.FreePort()), 1)
		k.swap("log {\n\t\tformat filter {", "log recipe {\noutput file "+k.dir+"/recipe.log\nformat filter {")
		k.cook()
		req := k.signed("naver", get(recipeSite))
		k.gives("502", req)
		var log string
		eventually(k.t, "the request is logged", func() bool {
			log = readText(k.dir + "/recipe.log")
			return strings.Contains(log, "http.log.access")
		})
		contains(k.t, log, `"naver"`, "http.log.error")
		equal(k.t, "the signature is logged", strings.Contains(log, req.Header.Get("Signature")), false)
	},
	"Run behind a load balancer": func(k *kitchen) {
		k.swap("trusted_proxies_strict", "trusted_proxies_strict\nlistener_wrappers {\nproxy_protocol {\nallow 127.0.0.1/32\n}\n}")
		k.cook()
		through := func(host string) *http.Request {
			signed := k.signers["naver"].Signature().Cover("@target-uri").Apply(get("https://" + host + "/"))
			return sentTo(signed, "http://inner/", "X-Forwarded-Proto", "https", "X-Forwarded-Host", host)
		}
		k.client = k.from("10.1.2.3")
		k.gives("200 app naver (private)", through("example.com"))
		k.gives("200 app", through("other.example"))
		k.client = k.from(remotePeer)
		k.gives("200 app", through("example.com"))
	},
	"Run with on-demand TLS": func(k *kitchen) {
		k.cook()
		k.trustLocalCA().ServerName = "customer.test"
		k.gives("200 app naver (private)", k.signed("naver", get("https://customer.test/")))
		k.gives("200 app", k.signed("naver", get("https://other.test/")))
	},
	"Run a cluster": func(k *kitchen) {
		redis := testenv.StartRedis(k.t, "--port", "0", "--tls-port", "PORT", "--tls-auth-clients", "no",
			"--user", "caddy", "on", ">secret", "~web_bot_auth:*", "+set", "--tls-cert-file", k.dir+"/site.pem", "--tls-key-file", k.dir+"/site.pem")
		k.t.Setenv("REDIS_PASSWORD", "secret")
		k.swap("redis.internal:6379", fmt.Sprint("localhost:", redis.Port))
		k.swap("/mnt/shared/caddy", filepath.Join(k.dir, "shared"))
		k.cook()
		req := k.signed("naver", request("POST", recipeSite, nil))
		k.gives("200 app naver (private)", req)

		k.stop()
		k.signers["naver"].Fail()
		k.cook() // as another node would, with nothing in memory
		k.gives("200 app", req)
		k.gives("200 app naver (private)", k.signed("naver", get(recipeSite)))
	},
	"Try it in Docker, on plain HTTP": func(k *kitchen) {
		k.global = proxyProtocol
		k.cook()
		k.client = k.from("172.17.0.1")
		k.gives("200 verified (private)", k.signed("partner", get("http://localhost/")))
	},
}

// paywallBehindNginx runs the recipe's nginx lines too. Each page is first asked for by one kind of
// client, whose copy nginx would keep, and then by all the others.
func paywallBehindNginx(k *kitchen) {
	k.cook()
	k.startNginx(regexp.MustCompile("(?s)```nginx\n(.*?)```").FindStringSubmatch(k.section)[1])
	const article, paywall = "200 articles (private)", "200 app"
	visits := []func(page string){
		func(page string) { k.givesTo(remotePeer, paywall, get(recipeSite+page, "User-Agent", personsBrowser)) },
		func(page string) { k.givesTo(remotePeer, paywall, k.claiming("Googlebot", page)) },
		func(page string) {
			k.givesTo(remotePeer, paywall, k.claiming("Googlebot", page, "X-Forwarded-For", crawlerHome))
		},
		func(page string) {
			k.givesTo(remotePeer, paywall, forged(k.signers["duckduckbot"]).Apply(get(recipeSite+page)))
		},
		func(page string) { k.givesTo(remotePeer, article, k.signed("duckduckbot", get(recipeSite+page))) },
	}
	for _, token := range []string{"Googlebot", "Googlebot-News", "Google-InspectionTool", "bingbot", "Applebot", "DuckDuckBot"} {
		visits = append(visits, func(page string) { k.givesTo(crawlerHome, article, k.claiming(token, page)) })
	}
	for i, first := range visits {
		page := fmt.Sprint("story-", i)
		first(page)
		for _, visit := range visits {
			visit(page)
		}
		visits[0](page)
		equal(k.t, "a person's copy", k.do(get(recipeSite+page)).header.Get("Cache-Status"), "HIT")
	}
	k.givesTo(crawlerHome, "200 app (private)", k.claiming("GPTBot", "other"))
	k.givesTo(crawlerHome, "200 app (private)", request("POST", recipeSite, nil, "User-Agent", botsHeader("Googlebot")))
}

// startNginx runs nginx on the rig's HTTPS port, with these lines in its http block.
func (k *kitchen) startNginx(lines string) {
	lines = strings.NewReplacer(
		"listen 443 ssl;", fmt.Sprintf("listen 127.0.0.1:%d ssl proxy_protocol; set_real_ip_from 127.0.0.1; real_ip_header proxy_protocol;", k.https),
		"/etc/ssl/example.com.pem", "site.pem", "/etc/ssl/example.com.key", "site.pem",
		"/var/cache/nginx/pages", "pages", "127.0.0.1:8080", fmt.Sprint("127.0.0.1:", k.http),
	).Replace(lines)
	config := k.write("nginx.conf", []byte(`daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
		http {
			access_log off; add_header Cache-Status $upstream_cache_status;
			client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
		`+lines+"}"))
	nginx := exec.CommandContext(k.t.Context(), testenv.Program(k.t, "nginx"), "-e", "stderr", "-p", k.dir, "-c", config)
	nginx.Stderr = k.t.Output()
	if err := nginx.Start(); err != nil {
		k.t.Fatal(err)
	}
	k.t.Cleanup(func() { _ = nginx.Wait() }) // The end of the test has killed it.
	eventually(k.t, "nginx listens", func() bool {
		_, err := os.Stat(filepath.Join(k.dir, "nginx.pid"))
		return err == nil
	})
}

func TestRecipes(t *testing.T) {
	tested := map[string]bool{}
	for name, page := range map[string]string{"manual": repository + "/docs/recipes.md", "released": "testdata/released-recipes.md"} {
		for _, section := range strings.Split(readText(page), "\n## ")[1:] {
			title, _, _ := strings.Cut(section, "\n")
			tested[title] = true
			t.Run(name+"/"+title, func(t *testing.T) { recipeTests[title](newKitchen(t, section)) })
		}
	}
	equal(t, "recipes", len(tested), len(recipeTests))
}
