package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

const statusPath, refreshPath = "/web-bot-auth/status", "/web-bot-auth/refresh"

// status is the answer of the admin API.
type status struct {
	Agents []struct {
		Name, State string
		LastError   string `json:"last_error"`
		Keys        []struct{ Thumbprint string }
		Verdicts    map[string]int
	}
	Bots []struct {
		Name     string
		Proofs   []struct{ State string }
		Verdicts map[string]int
	}
	UnlistedClaims []claim `json:"unlisted_claims"`
}

type claim struct {
	Agent string `json:"claimed_agent"`
	Count int    `json:"at_least"`
}

func (r *rig) adminURL(path string) string { return fmt.Sprint("http://127.0.0.1:", r.admin, path) }

// oneShot keeps no connection, because each reload replaces the admin server.
var oneShot = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func (r *rig) askAdmin(method, path string) reply {
	r.t.Helper()
	return r.doWith(oneShot, request(method, r.adminURL(path), nil))
}

func (r *rig) adminStatus(method, path string) (s status) {
	r.t.Helper()
	got := r.askAdmin(method, path)
	if err := json.Unmarshal([]byte(got.body), &s); err != nil || got.status != http.StatusOK {
		r.t.Fatalf("%s: %d %s", path, got.status, got.body)
	}
	return s
}

func (r *rig) status() status { return r.adminStatus("GET", statusPath) }

func (r *rig) refresh(name string) { r.adminStatus("POST", refreshPath+"?name="+url.QueryEscape(name)) }

func (r *rig) metric(name string) float64 { return r.series("caddy_web_bot_auth_" + name) }

func (r *rig) series(series string) float64 {
	r.t.Helper()
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(series) + ` (.*)$`).FindStringSubmatch(r.askAdmin("GET", "/metrics").body)
	if match == nil {
		r.t.Fatalf("there is no metric %s", series)
	}
	return testbot.Must(strconv.ParseFloat(match[1], 64))
}

func TestMetrics(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.serve("agent bot %s", bot.URL)
	r.warm(bot)
	r.serve("agent bot %s", bot.URL)
	r.warm(bot)
	r.do(home())
	r.do(forged(bot).Apply(home()))
	for i := range 3 {
		r.do(testbot.NewSignature(bot.Key, fmt.Sprintf(`"https://chosen%d.example"`, i)).Param("keyid", "chosen").Apply(home()))
	}
	for series, want := range map[string]float64{
		`verdicts_total{name="bot",reason="",status="verified"}`:             2,
		`verdicts_total{name="bot",reason="bad_signature",status="invalid"}`: 1,
		`verdicts_total{name="",reason="unknown_agent",status="unverified"}`: 3,
		`verdicts_total{name="",reason="",status="unsigned"}`:                1,
		`verification_duration_seconds_count`:                                6,
		`fetches_total{outcome="ok"}`:                                        1,
		`cached_key_sets{source="listed"}`:                                   1,
		`nonces`:                                                             2,
	} {
		equal(t, series, r.metric(series), want)
	}
	equal(t, "a client's text is in the metrics", strings.Contains(r.askAdmin("GET", "/metrics").body, "chosen"), false)
}

func TestAccessLog(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.load("https://a.test {\nimport tls\nlog\nweb_bot_auth {\nagent bot %s\n}\nhandle {\nweb_bot_auth {\nagent bot %[1]s\n}\n}\n}", bot.URL)
	r.do(bot.Signature().Apply(home()))
	r.do(forged(bot).Apply(home()))
	r.do(home())
	eventually(t, "all are logged", func() bool { return r.logCount(`"logger":"http.log.access"`) == 3 })
	equal(t, "entries with a verdict", r.logCount(`"web_bot_auth":{`), 2)
	contains(t, r.log(),
		fmt.Sprintf(`"web_bot_auth":{"verified":true,"status":"verified","reason":"","name":"bot","agent":%q,"domain":"127.0.0.1","keyid":%q,`, bot.ID(), bot.Key.Thumbprint),
		`"status":"invalid","reason":"bad_signature","name":"","agent":"","domain":"","keyid":"","operator":"","purpose":"","use":"","method":"",`,
		fmt.Sprintf(`"claimed_agent":%q,`, bot.ID()), `"detail":"the signature`)
}

func TestStatusAndRefresh(t *testing.T) {
	r, bot, down, pinned := newRig(t), newBot(t), newBot(t), testbot.NewKey()
	down.Handle(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "https://x.example/\u009b2J")
		w.WriteHeader(http.StatusFound)
	})
	r.serve("agent bot %s\nagent down %s\nkey pinned %s", bot.URL, down.URL, r.write("key.pem", pinned.PublicPEM()))
	r.warm(bot)
	r.do(forged(bot).Apply(home()))
	r.do(down.Signature().Apply(home()))
	for _, agent := range []string{"rare", "often", "often"} {
		r.do(testbot.NewSignature(bot.Key, `"https://`+agent+`.example/k"`).Apply(home()))
	}
	command := func(wantFailure bool, args ...string) string {
		t.Helper()
		output, err := r.adminCommand(args...)
		equal(t, fmt.Sprint(args, " failed with ", output), err != nil, wantFailure)
		return regexp.MustCompile(` +`).ReplaceAllString(output, " ")
	}

	table := command(false, "status")
	contains(t, table, "bot agent fresh for ", bot.Key.Thumbprint+" bad_signature=1 verified=1", "down agent unavailable - directory_unavailable=1",
		"pinned key pinned "+pinned.Thumbprint, "down: redirects to", "claims, not proof", "https://often.example/k 2\nhttps://rare.example/k 1")
	equal(t, "a control character reaches the terminal", strings.Contains(table, "\u009b"), false)

	var s status
	equal(t, "JSON error", json.Unmarshal([]byte(command(false, "status", "--json")), &s), nil)
	equal(t, "top claim", s.UnlistedClaims[0], claim{Agent: "https://often.example/k", Count: 2})

	bot.Publish(testbot.Set())
	contains(t, command(false, "refresh", "bot"), "bot agent fresh")
	r.expect("unknown_key", bot.Signature().Apply(home()))
	contains(t, command(true, "refresh"), "a fetch failed")
	contains(t, command(true, "refresh", "nobody"), "nobody")
	equal(t, "refresh by GET", r.askAdmin("GET", refreshPath).status, http.StatusMethodNotAllowed)
}

func TestRefreshOfAnUnnamedAgent(t *testing.T) {
	r := newRig(t)
	r.keystoreOpts = "allow_networks 127.0.0.1"
	listed, stranger := newBot(t), newBot(t)
	r.serve("discover\nregistry %s", r.write("registry.txt", []byte(listed.URL)))
	for _, bot := range []*testbot.Bot{listed, stranger} {
		r.warm(bot)
		bot.Publish(testbot.Set())
		r.refresh(bot.URL)
		r.expect("unknown_key", bot.Signature().Apply(home()))
	}
}

func TestRequestIsCountedOnce(t *testing.T) {
	r, bot, partner := newRig(t), newBot(t), newBot(t)
	r.load(`https://a.test {
		import tls
		web_bot_auth {
			agent bot %s
		}
		handle {
			web_bot_auth {
				agent partner %s
			}
			error /error 404
		}
		handle_errors {
			web_bot_auth {
				agent partner %[2]s
			}
		}
	}`, bot.URL, partner.URL)
	for _, url := range []string{"https://a.test/", "https://a.test/error"} {
		r.do(partner.Signature().Apply(get(url)))
		r.do(testbot.NewSignature(bot.Key, `"https://stranger.example/k"`).Apply(get(url)))
		r.do(get(url))
	}

	counted := regexp.MustCompile(`(?m)verdicts_total(\{.*\} [1-9].*)$`).FindAllString(r.askAdmin("GET", "/metrics").body, -1)
	equal(t, "verdicts", strings.Join(counted, "\n"), `verdicts_total{name="",reason="",status="unsigned"} 2
verdicts_total{name="",reason="unknown_agent",status="unverified"} 2
verdicts_total{name="partner",reason="",status="verified"} 2`)
	equal(t, "timed requests", r.metric("verification_duration_seconds_count"), 4)
	s := r.status()
	equal(t, "unlisted claims", fmt.Sprint(s.UnlistedClaims), "[{https://stranger.example/k 2}]")
	equal(t, "the partner's verdicts", fmt.Sprint(s.Agents[1].Name, s.Agents[1].Verdicts), "partnermap[verified:2]")
}

func TestSignerWithoutANameIsNotCountedAsTheBotThatItClaims(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.keystoreOpts = "allow_networks 127.0.0.1/32"
	r.serve("discover\nagent acme {\nuser_agent AcmeBot\naddresses 203.0.113.0/24\n}")
	equal(t, "claimed", r.expect("verified", bot.Signature().Apply(home("User-Agent", "AcmeBot/1.0"))).Claimed, "acme")
	equal(t, "without a name", r.metric(`verdicts_total{name="",reason="",status="verified"}`), 1)
	equal(t, "as the bot", strings.Contains(r.askAdmin("GET", "/metrics").body, `name="acme"`), false)
}
