package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	_ "github.com/mholt/caddy-ratelimit"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

var fencedCaddyfile = regexp.MustCompile("(?s)```caddyfile\n(.*?)```")

// kitchen runs the recipes with loopback stand-ins for their bots and upstreams.
type kitchen struct {
	*rig
	bots    map[string]*testbot.Bot // by catalog name, and "partner" and "rogue"
	recipe  string
	swapped []string // pairs of text in the recipe and what stands in for it
}

// crawlerRange stands in for the address lists and the reverse DNS of every bot in the catalog.
const crawlerRange = "203.0.113.0/24"

func newKitchen(t *testing.T, recipe string) *kitchen {
	k := &kitchen{bots: map[string]*testbot.Bot{"partner": newBot(t), "rogue": newBot(t)}, recipe: recipe}
	var catalog []verifier.Bot
	for _, entry := range verifier.Catalog() {
		if entry.URL != "" {
			k.bots[entry.Name] = newBot(t)
			entry.URL, entry.KeysURL = k.bots[entry.Name].URL, ""
		}
		if entry.ProvableByAddress() {
			entry.Addresses, entry.ReverseDNS = []string{crawlerRange}, nil
		}
		catalog = append(catalog, entry)
	}
	withCatalog(t, catalog...)
	k.rig = newRig(t)
	for _, name := range []string{"app", "articles", "prerender"} {
		k.swap(name+":8080", upstream(t, func(w http.ResponseWriter, req *http.Request) {
			w.Header().Set("Cache-Control", "public")
			fmt.Fprint(w, strings.Join(append([]string{name}, req.Header["X-Bot-Name"]...), " "))
		}))
	}
	k.swap("https://partner.example", k.bots["partner"].URL)
	k.swap("https://rogue.example", k.bots["rogue"].URL)
	k.swap("partner.pem", k.write("partner.pem", k.bots["partner"].Key.PublicPEM()))
	k.swap("example.com {", fmt.Sprintf("example.com {\ntls %s/site.pem %[1]s/site.pem", k.dir))
	k.swap("\n:8080", fmt.Sprint("\n:", k.http))
	return k
}

func (k *kitchen) swap(text, standIn string) { k.swapped = append(k.swapped, text, standIn) }

// cook loads the recipe, with the rig's global options and certificate authority added.
func (k *kitchen) cook() {
	k.t.Helper()
	text, hasGlobal := strings.CutPrefix(k.recipe, "{")
	if !hasGlobal {
		text = "}\n" + text
	}
	var config caddy.Config
	app := map[string]json.RawMessage{"ca_file": testbot.Must(json.Marshal(filepath.Join(k.dir, "ca.pem")))}
	err := json.Unmarshal(testbot.Must(adapt([]byte("{"+k.globalOptions()+strings.NewReplacer(k.swapped...).Replace(text)))), &config)
	if own := config.AppsRaw["web_bot_auth"]; own != nil {
		err = json.Unmarshal(own, &app)
	}
	config.AppsRaw["web_bot_auth"] = testbot.Must(json.Marshal(app))
	if err := errors.Join(err, k.loadJSON(testbot.Must(json.Marshal(config)))); err != nil {
		k.t.Fatal(err)
	}
}

func (k *kitchen) signed(name string, req *http.Request) *http.Request {
	return k.bots[name].Signature().Apply(req)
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

const recipeSite = "https://example.com/"

var recipeTests = map[string]func(*kitchen){
	"Let named bots past a paywall": func(k *kitchen) {
		k.cook()
		k.gives("200 articles (private)", k.signed("naver", get(recipeSite)))
		k.gives("200 (private)", k.signed("duckduckbot", request("HEAD", recipeSite, nil)))
		k.gives("200 app (private)", k.signed("naver", request("POST", recipeSite, nil)))
		k.gives("200 app (private)", k.signed("ahrefs", get(recipeSite)))
		k.gives("200 app", forged(k.bots["naver"]).Apply(get(recipeSite)))
	},
	"Serve bots other content": func(k *kitchen) {
		k.cook()
		k.gives("200 prerender (private)", k.signed("exa", get(recipeSite)))
		k.gives("200 app (private)", k.signed("chatgpt", get(recipeSite)))
	},
	"Admit one partner's POSTs": func(k *kitchen) {
		k.cook()
		full := func() *testbot.Signature { return k.bots["partner"].Signature().Cover("@method", "@path") }
		const orders = recipeSite + "orders"
		k.gives("200 app (private)", withDigest(full().Param("nonce", "n"), orders, "order"))
		k.gives("429", withDigest(full().Param("nonce", "n"), orders, "order"))
		k.gives("403", withDigest(full().Without("nonce"), orders, "order"))
		k.gives("403", withDigest(k.bots["partner"].Signature(), orders, "order"))
		k.gives("403", full().Apply(request("POST", orders, strings.NewReader("order"))))
		k.gives("403", request("POST", recipeSite+"x/../ORDERS", nil))
		k.gives("200 app", get(recipeSite))
	},
	"Block a User-Agent that claims to be a bot without its signature": func(k *kitchen) {
		claiming := func() *http.Request { return get(recipeSite, "User-Agent", "Mozilla/5.0 (compatible; AhrefsBot/7.0)") }
		k.bots["exa"].Fail()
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
		k.swap("NFcWBst6DXG-N35nHdzMrioWntdzNZghQSkjHNMMSjw", k.bots["exa"].Key.Thumbprint)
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
			signed := k.bots["naver"].Signature().Cover("@target-uri").Apply(get("https://" + host + "/"))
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
		k.bots["naver"].Fail()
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

func TestRecipes(t *testing.T) {
	sections := strings.Split(readText(repository+"/docs/recipes.md"), "\n## ")[1:]
	equal(t, "recipes", len(sections), len(recipeTests))
	for _, section := range sections {
		title, _, _ := strings.Cut(section, "\n")
		t.Run(title, func(t *testing.T) { recipeTests[title](newKitchen(t, fencedCaddyfile.FindStringSubmatch(section)[1])) })
	}
}
