package integration

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

func TestAlertRulesAndDocsUseRealMetrics(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	keyFile := r.write("key.pem", testbot.NewKey().PublicPEM())
	r.serve("agent bot %s\nkey pinned %s\nblock bot\nobserve", bot.URL, keyFile)
	r.warm(bot)
	bot.Fail()
	equal(t, "removing the key", os.Remove(keyFile), nil)
	r.refresh("")

	r.expect("verified", bot.Signature().Apply(home()))
	equal(t, "a failing bot that still verifies", r.metric(`source_failing{name="bot",source="agent",usable="true"}`), 1)
	equal(t, "a key file that no longer counts", r.metric(`source_failing{name="pinned",source="key",usable="false"}`), 1)
	fill := r.metric(`nonce_share_fill_ratio{name="bot"}`)
	equal(t, "the share is in use, and far from full", fill > 0 && fill < 0.01, true)

	metrics := r.askAdmin("GET", "/metrics").body
	rules := readText(repository + "/examples/alerts.yml")
	selectors := regexp.MustCompile(`(caddy_web_bot_auth_\w+)(?:\{(\w+)=)?`).FindAllStringSubmatch(rules, -1)
	equal(t, "the rules use metrics", len(selectors) >= 5, true)
	for _, selector := range selectors {
		if !regexp.MustCompile(`(?m)^` + selector[1] + `\b.*` + selector[2]).MatchString(metrics) {
			t.Errorf("the alert rules use %s, which no series has", selector[0])
		}
	}
	for _, page := range filesEndingIn(t, ".md") {
		contains(t, metrics, regexp.MustCompile(`caddy_web_bot_auth_\w+`).FindAllString(page, -1)...)
	}
}

func TestRedisOutageShowsBeforeAnyRequest(t *testing.T) {
	r, bot, redis := newRig(t), newBot(t), testenv.StartRedis(t)
	r.keystoreOpts = "replay_store " + redis.URL()
	r.serve("agent bot %s", bot.URL)
	isUp := func() bool { return r.metric("replay_store_up") == 1 }
	eventually(t, "Redis is up", isUp)
	eventually(t, "the status says so", func() bool {
		return strings.Contains(r.askAdmin("GET", statusPath).body, `{"kind":"redis","state":"ok"}`)
	})
	redis.Stop()
	equal(t, "up", isUp(), false)
	contains(t, r.askAdmin("GET", statusPath).body, `{"kind":"redis","state":"unavailable","last_error":"`)
	redis.Start()
	eventually(t, "Redis is up again", isUp)
}

// No request claims a bot here, so nothing in the catalog is fetched.
func TestStatusSumsUpTheCatalog(t *testing.T) {
	r, dns := newRig(t), testbot.NewDNS()
	t.Cleanup(dns.Close)
	r.keystoreOpts = "resolvers " + dns.Addr
	r.serve("crawlers")
	table, err := r.adminCommand("status")
	equal(t, "error", err, nil)
	contains(t, table, "\nchatgpt ", "other crawlers")
	explainLacks(t, table, "googlebot")
	equal(t, "the table fits a screen", strings.Count(table, "\n") < 24, true)
	one, _ := r.adminCommand("status", "googlebot")
	contains(t, one, "not_fetched", "googlebot.com", "Googlebot")
}
