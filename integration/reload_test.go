package integration

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// tryAdmin asks the admin API, which drops its connections at each reload and at a stop.
func (r *rig) tryAdmin(method, path string, body []byte) (reply, error) {
	resp, err := oneShot.Do(request(method, r.adminURL(path), bytes.NewReader(body), "Content-Type", "application/json", "Cache-Control", "must-revalidate"))
	if err != nil {
		return reply{}, err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return reply{resp.StatusCode, resp.Header, string(text)}, err
}

// push reloads a Caddy through its admin API, even if the config is unchanged, and returns the answer.
func (r *rig) push(config []byte) reply {
	r.t.Helper()
	r.client.CloseIdleConnections()
	for attempt := 0; ; attempt++ {
		got, err := r.tryAdmin("POST", "/load", config)
		if err == nil {
			return got
		}
		if attempt == 20 {
			r.t.Fatalf("Caddy no longer answers: %v", err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// reload gives a spawned Caddy these sites.
func (r *rig) reload(sites string) {
	r.t.Helper()
	if got := r.push(testbot.Must(adapt(r.caddyfile(sites)))); got.status != http.StatusOK {
		r.t.Fatalf("reload: %d %s", got.status, got.body)
	}
	time.Sleep(200 * time.Millisecond) // The old listeners close in the background.
}

// during runs each task again and again until the returned function is called.
func during(tasks ...func()) (stop func()) {
	var stopped atomic.Bool
	var running sync.WaitGroup
	for _, task := range tasks {
		running.Go(func() {
			for !stopped.Load() {
				task()
			}
		})
	}
	return func() {
		stopped.Store(true)
		running.Wait()
	}
}

// Under -race the child has the race detector too, and ends at the first race.
func TestAdminAPIDuringReloads(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.keystoreOpts = "allow_networks 127.0.0.1"
	var options strings.Builder
	fmt.Fprintf(&options, "%sdiscover\nregistry %s\nkey pinned %s\nagent bot %s\n", mtlsTrust,
		r.write("registry.txt", []byte(bot.URL+"/listed")), r.write("key.pem", testbot.NewKey().PublicPEM()), bot.URL)
	for i := range 1000 {
		fmt.Fprintf(&options, "agent bot%d %s/%[1]d\n", i, bot.URL)
	}
	site := verdictSite(options.String())
	r.spawn(site)

	var answers [4]atomic.Int64
	asking := func(i int, method, path string) func() {
		return func() {
			if got, err := r.tryAdmin(method, path, nil); err == nil && got.status == http.StatusOK {
				answers[i].Add(1)
			}
		}
	}
	stop := during(asking(0, "GET", "/metrics"), asking(1, "GET", "/metrics"), asking(2, "GET", statusPath), asking(3, "POST", refreshPath+"?name=bot"))
	defer stop()
	config := testbot.Must(adapt(r.caddyfile(site)))
	for range 25 {
		equal(t, "reload", r.push(config).status, http.StatusOK)
	}
	for i := range answers {
		eventually(t, "each endpoint has answered", func() bool { return answers[i].Load() > 0 })
	}
	stop()
	r.reload(site)
	r.warm(bot)
}

// mistypedMatchers are directives that name what no handler has, in each place where a matcher can be.
var mistypedMatchers = map[string]string{
	"name":          "@m web_bot_auth bto\nrespond @m matched",
	"operator":      "@m web_bot_auth {\noperator acem\n}\nrespond @m matched",
	"purpose":       "@m web_bot_auth {\npurpose serach\n}\nrespond @m matched",
	"negated":       "@m not web_bot_auth bto\nrespond @m 403",
	"expression":    "@m `web_bot_auth('bto')`\nrespond @m matched",
	"nested":        "handle /a {\nroute {\n@m web_bot_auth bto\nrespond @m matched\n}\n}",
	"handle_errors": "handle_errors {\n@m web_bot_auth bto\nrespond @m matched\n}",
}

func matcherSite(bot *testbot.Bot, directives string) string {
	return fmt.Sprintf("http://a.test {\nweb_bot_auth {\nagent bot %s {\noperator acme\npurpose search\n}\n}\n%s\n}\n", bot.URL, directives)
}

// validate returns what caddy validate prints and logs.
func (r *rig) validate(sites string) (string, error) {
	cmd := caddyCommand(r.t, "validate", "--adapter", "caddyfile", "--config", r.write("validated", r.caddyfile(sites)))
	cmd.Env = append(cmd.Env, "XDG_DATA_HOME="+r.dataHome())
	logged := len(r.log())
	output, err := cmd.CombinedOutput()
	return string(output) + r.log()[logged:], err
}

func TestValidateFindsMistypedMatchers(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	for name, directives := range mistypedMatchers {
		output, err := r.validate(matcherSite(bot, directives))
		equal(t, name+" is refused", err != nil && strings.Contains(output, "which no web_bot_auth handler has"), true)
	}

	// Servers are provisioned in no fixed order, so the matcher may well come before its handler.
	for range 4 {
		if output, err := r.validate("https://b.test {\nimport tls\n@m web_bot_auth bot\nrespond @m matched\n}\n" + matcherSite(bot, "")); err != nil {
			t.Errorf("a name from another site is refused: %s", output)
		}
	}
}

func TestRejectedReloadNeverServes(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.spawn(matcherSite(bot, "respond accepted"))
	started := r.logCount("server running")
	var rejected atomic.Int64
	client := r.newClient(&http.Transport{DisableKeepAlives: true})
	stop := during(func() {
		if resp, err := client.Do(get("http://a.test/")); err == nil {
			rejected.Add(int64(len(resp.Header["Rejected"])))
			resp.Body.Close()
		}
	})
	defer stop()
	for range 3 { // Apps start in a random order.
		for name, directives := range mistypedMatchers {
			got := r.push(testbot.Must(adapt(r.caddyfile(matcherSite(bot, "header Rejected yes\n"+directives)))))
			equal(t, name, got.status, http.StatusBadRequest)
		}
	}
	stop()
	equal(t, "answers from a rejected config", rejected.Load(), 0)
	equal(t, "servers that a rejected config started", r.logCount("server running")-started, 0)
}
