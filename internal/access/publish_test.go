package access

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/caddy-web-bot-auth/webbotauth/internal/robots"
	"github.com/caddy-web-bot-auth/webbotauth/internal/useragent"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

func TestServedCopy(t *testing.T) {
	const written = "Allow: /\nUser-agent: *\nDisallow: /private\n\nUser-agent: gptbot\nCrawl-delay: 1\nAllow: /\nSitemap: https://example.com/s.xml\n"
	const controls = "User-agent: Applebot-Extended\nUser-agent: __usage_ai-training\nDisallow: /\n\n"
	const rest = "# Allow: /\nUser-agent: *\nDisallow: /private\n\n# User-agent: gptbot\n# Crawl-delay: 1\n# Allow: /\nSitemap: https://example.com/s.xml\n"
	for _, c := range []struct {
		block, exempt string
		observe       bool
		want          string
	}{
		{"impostors partner", "", false, written},
		{"*", "", true, written},
		{"gptbot", "operator=openai", false, written},
		{"purpose=training", "", false, "User-agent: GPTBot\nUser-agent: Google-Extended\n" + controls + rest},
		{"purpose=training", "operator=google", false, "User-agent: GPTBot\n" + controls + rest},
		{"applebot slurp gptbot", "", false, "User-agent: Applebot\nUser-agent: Yahoo! Slurp\nUser-agent: Slurp\nUser-agent: GPTBot\nDisallow: /\n\n" + rest},
	} {
		r := rules(t, Config{Block: strings.Fields(c.block), Exempt: strings.Fields(c.exempt), Observe: c.observe, Robots: robotsFile(t, written)})
		if got, _ := r.RobotsTxt(); string(got) != c.want {
			t.Errorf("block %s, exempt %s: got\n%s", c.block, c.exempt, got)
		}
	}
}

func TestServedCopyIsMadeOnceForEachFile(t *testing.T) {
	file := robotsFile(t, "# one")
	r := rules(t, Config{Block: []string{"gptbot"}, Robots: func() *robots.File { return file() }})
	first, _ := r.RobotsTxt()
	if again, _ := r.RobotsTxt(); &again[0] != &first[0] {
		t.Error("it was made again")
	}
	file = robotsFile(t, "# two")
	if next, _ := r.RobotsTxt(); !strings.HasSuffix(string(next), "# two") {
		t.Errorf("got %s", next)
	}
}

// A bot that obeys the served copy asks for just what the rules let it have.
func TestServedCopyIsWhatIsEnforced(t *testing.T) {
	lines := strings.Split("User-agent: *|User-agent: Googlebot|User-agent: googlebot-image|User-agent: Applebot|User-agent: GPTBot/1.0|"+
		"User-agent: Slurp|User-agent: Unknown|Allow: /|Allow: /a|Disallow: /|Disallow: /a|Disallow: /b|Disallow:|Crawl-delay: 1|", "|")
	who := rapid.SampledFrom(strings.Fields("* impostors googlebot applebot slurp purpose=training purpose=search operator=openai"))
	rapid.Check(t, func(rt *rapid.T) {
		ending := rapid.SampledFrom([]string{"\n", "\r\n", "\r"}).Draw(rt, "ending")
		written := robotsFile(t, strings.Join(rapid.SliceOfN(rapid.SampledFrom(lines), 0, 20).Draw(rt, "lines"), ending))
		r := rules(t, Config{
			Robots: written, Block: rapid.SliceOfN(who, 1, 3).Draw(rt, "block"),
			Exempt: rapid.SliceOfN(who.Filter(func(s string) bool { return s != "impostors" }), 0, 1).Draw(rt, "exempt"),
		})
		text, _ := r.RobotsTxt()
		served := robotsFile(t, string(text))()
		// These stand for the bots that the handler does not know, in the catalog and outside it.
		strangers := rules(t, Config{Bots: verifier.Catalog()}).bots.byName
		for _, target := range []string{"/", "/a", "/b"} {
			for _, bot := range append([]verifier.Bot{*strangers["google-inspectiontool"], {UserAgents: []string{"Unknown", "Unnamed"}}}, bots...) {
				for _, token := range bot.UserAgents {
					want := policyOf(written(), &bot, token, bot.Purpose).Forbids(target, robots.SameURL) != ""
					if r.bots.byName[bot.Name] != nil && r.Decide(crawler(token).get(target)).Action == Blocked {
						want = true
					}
					if got := policyOf(served, &bot, useragent.Bare(token), bot.Purpose).Forbids(target, robots.SameURL) != ""; got != want {
						rt.Fatalf("%s at %s: disallowed should be %v in\n%q", token, target, want, text)
					}
				}
			}
		}
	})
}
