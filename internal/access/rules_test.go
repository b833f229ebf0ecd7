package access

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/robots"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

const (
	partnerURL  = "https://partner.example" + agents.WellKnownPath
	strangerURL = "https://stranger.example" + agents.WellKnownPath
	browser     = "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/142.0.0.0 Safari/537.36"
)

var (
	ranges = []string{"192.0.2.0/24"}
	bots   = []verifier.Bot{
		{Name: "googlebot", Operator: "google", Purpose: "search", UserAgents: []string{"Googlebot", "Googlebot-Image"}, RobotsTokens: []string{"Googlebot"}, Addresses: ranges},
		{Name: "applebot", Operator: "apple", Purpose: "search", UserAgents: []string{"Applebot"}, RobotsTokens: []string{"Googlebot"}, Addresses: ranges},
		{Name: "slurp", Purpose: "search", UserAgents: []string{"Yahoo! Slurp"}, RobotsTokens: []string{"Slurp"}},
		{Name: "gptbot", Operator: "openai", Purpose: "training", UserAgents: []string{"GPTBot"}, Addresses: ranges},
		{Name: "chatgpt-user", Operator: "openai", Purpose: "assistant", UserAgents: []string{"ChatGPT-User"}, Addresses: ranges},
		{Name: "semrush", Purpose: "seo", UserAgents: []string{"SemrushBot*"}},
		{Name: "facebook", Purpose: "preview", UserAgents: []string{"facebookexternalhit"}},
		{Name: "partner", KeyFiles: []string{"partner.pem"}},
		{Name: "partner", Operator: "acme", Purpose: "archive", URL: partnerURL},
	}
)

func rules(t testing.TB, c Config) *Rules {
	t.Helper()
	if c.Bots == nil {
		c.Bots = bots
	}
	r, err := New(c)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func robotsFile(t testing.TB, text string) func() *robots.File {
	t.Helper()
	file, err := robots.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return func() *robots.File { return file }
}

// visitor builds a request with the verdict that the verifier would give it.
type visitor struct {
	verdict           verifier.Verdict
	userAgent, client string
}

func sending(userAgent string) visitor { return visitor{userAgent: userAgent, client: "203.0.113.1"} }

// claiming sends the token of a bot, and is not verified.
func claiming(token string, why reason.Reason) visitor {
	bot := bots[slices.IndexFunc(bots, func(b verifier.Bot) bool { return slices.Contains(b.UserAgents, token) })]
	v := sending(token + "/1.0")
	v.verdict = verifier.Verdict{Reason: why, Claim: verifier.Claim{Name: bot.Name, Crawler: bot.Name, Token: token}}
	return v
}

// crawler sends the token of a bot from one of its addresses.
func crawler(token string) visitor {
	return claiming(token, "").verifiedBy(verifier.ByAddress)
}

func (v visitor) verifiedBy(method verifier.Method) visitor {
	v.verdict.Method, v.verdict.Reason = method, ""
	for _, bot := range bots {
		if bot.Name == v.verdict.Claim.Name {
			v.verdict.Name, v.verdict.Operator, v.verdict.Purpose = bot.Name, bot.Operator, bot.Purpose
		}
	}
	return v
}

// failing adds a signature that does not verify.
func (v visitor) failing(agent string, why reason.Reason) visitor {
	v.verdict.Claim.Agent = agent
	if agent == partnerURL {
		v.verdict.Claim.Name = "partner"
	}
	if v.verdict.Reason != reason.Impostor {
		v.verdict.Reason = why
	}
	return v
}

// signing adds a signature that verifies.
func (v visitor) signing(agent string) visitor {
	v = v.failing(agent, "")
	v.verdict.Agent, v.verdict.Method, v.verdict.Reason = agent, verifier.BySignature, ""
	if agent == partnerURL {
		return v.verifiedBy(verifier.BySignature)
	}
	return v
}

func (v visitor) from(client string) visitor {
	v.client = client
	return v
}

func (v visitor) as(userAgent string) visitor {
	v.userAgent = userAgent
	return v
}

func (v visitor) get(target string) *Request {
	client, _ := netip.ParseAddr(v.client)
	return &Request{Verdict: &v.verdict, Method: "GET", Target: target, UserAgent: v.userAgent, Client: func() netip.Addr { return client }}
}

var (
	person  = sending(browser)
	partner = person.signing(partnerURL)
)

func TestBlock(t *testing.T) {
	fakeGoogle, claimedGPT := claiming("Googlebot", reason.Impostor), claiming("GPTBot", reason.UnknownClient)
	for name, c := range map[string]struct {
		block, exempt string
		visitor       visitor
		rule          string
	}{
		"person":                              {"* impostors", "", person, ""},
		"person with a bad certificate":       {"*", "", visitor{verdict: verifier.Verdict{Reason: reason.BadCertificate}}, ""},
		"verified":                            {"partner purpose=training", "", crawler("GPTBot"), "purpose=training"},
		"claimed":                             {"operator=openai", "", claimedGPT, "operator=openai"},
		"another bot":                         {"impostors gptbot", "", crawler("Googlebot"), ""},
		"impostor":                            {"impostors", "", fakeGoogle, "impostors"},
		"unproved is no impostor":             {"impostors", "", claimedGPT, ""},
		"exempt":                              {"*", "purpose=search", crawler("Googlebot"), ""},
		"exempt claim":                        {"*", "gptbot", claimedGPT, ""},
		"impostor is never exempt":            {"*", "* googlebot", fakeGoogle, "*"},
		"labels of a second entry":            {"operator=acme", "", person.failing(partnerURL, reason.Expired), "operator=acme"},
		"unverified agent":                    {"*", "", person.failing(strangerURL, reason.UnknownAgent), "*"},
		"unverified agent by URL":             {"https://STRANGER.example", "", person.failing(strangerURL, reason.UnknownAgent), "https://STRANGER.example"},
		"URL of a bot with another proof":     {"https://partner.example", "", visitor{verdict: verifier.Verdict{Name: "partner", Method: verifier.ByCertificate}}, "https://partner.example"},
		"failed signature hides no token":     {"*", "partner", claimedGPT.failing(partnerURL, reason.BadSignature), "*"},
		"token hides no failed signature":     {"partner", "gptbot", claimedGPT.failing(partnerURL, reason.BadSignature), "partner"},
		"token hides no unknown agent":        {"*", "gptbot", claimedGPT.failing(strangerURL, reason.UnknownAgent), "*"},
		"both claims exempt":                  {"*", "gptbot partner", claimedGPT.failing(partnerURL, reason.BadSignature), ""},
		"verified name replaces the token":    {"gptbot", "", claimedGPT.signing(partnerURL), ""},
		"verified name replaces the agent":    {"https://stranger.example", "", claimedGPT.failing(strangerURL, "").verifiedBy(verifier.ByDNS), ""},
		"discovered agent keeps its token":    {"gptbot", "", claimedGPT.signing(strangerURL), "gptbot"},
		"impostor with an exempt signature":   {"impostors", "partner", fakeGoogle.failing(partnerURL, reason.BadSignature), "impostors"},
		"discovered agent that is exempt":     {"*", "https://stranger.example", person.signing(strangerURL), ""},
		"discovered agent that is not exempt": {"*", "partner", person.signing(strangerURL), "*"},
	} {
		config := Config{Block: strings.Fields(c.block), Exempt: strings.Fields(c.exempt)}
		var want Decision
		if c.rule != "" {
			want = Decision{Status: 403, Action: Blocked, Rule: "block " + c.rule}
		}
		if got := rules(t, config).Decide(c.visitor.get("/")); got != want {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
		config.Observe, want.Status = true, 0
		if got := rules(t, config).Decide(c.visitor.get("/")); got != want {
			t.Errorf("%s, under observe: got %+v, want %+v", name, got, want)
		}
	}
}

func TestRobotsTxtIsNeverRefused(t *testing.T) {
	r := rules(t, Config{Block: []string{"gptbot"}, Limits: []Limit{{[]string{"*"}, "1/h"}}, Robots: robotsFile(t, "User-agent: *\nDisallow: /")})
	for _, target := range []string{"/robots.txt", "/robots.txt?x", "https://example.com/robots.txt"} {
		for _, v := range []visitor{crawler("GPTBot"), crawler("Googlebot"), crawler("ChatGPT-User")} {
			if d := r.Decide(v.get(target)); d != (Decision{}) {
				t.Errorf("%s: %+v", target, d)
			}
		}
	}
	for _, target := range []string{"/robots.txt/../a", "/robots.txt.bak", "/a/robots.txt", "/a?/robots.txt"} {
		if IsRobotsTxt("GET", target) {
			t.Errorf("%s counts as robots.txt", target)
		}
	}
	if IsRobotsTxt("POST", "/robots.txt") || !IsRobotsTxt("HEAD", "/robots.txt") {
		t.Error("only GET and HEAD should count")
	}
}

func TestRequire(t *testing.T) {
	for _, c := range []struct {
		require string
		visitor visitor
		status  int
	}{
		{"", person, 0},
		{"*", person, 403},
		{"*", person.signing(strangerURL), 0},
		{"partner", partner, 0},
		{"https://partner.example", partner, 0},
		{"https://partner.example", visitor{verdict: verifier.Verdict{Name: "partner", Method: verifier.BySignature}}, 403},
		{"operator=acme purpose=search", crawler("Googlebot"), 0},
		{"purpose=search", crawler("GPTBot"), 403},
		{"purpose=search", claiming("Googlebot", reason.Impostor), 403},
		{"purpose=search", claiming("Googlebot", reason.Unverifiable), 403},
		{"purpose=search", claiming("Googlebot", reason.UnknownClient), 503},
		{"googlebot", claiming("Googlebot", reason.AddressesUnavailable), 503},
		{"googlebot", claiming("GPTBot", reason.AddressesUnavailable), 403},
		{"googlebot", claiming("Googlebot", "").signing(strangerURL), 403},
		{"partner", person.failing(partnerURL, reason.Replayed), 429},
		{"partner", person.failing(partnerURL, reason.BodyTooLarge), 413},
		{"operator=acme", person.failing(partnerURL, reason.DirectoryUnavailable), 503},
		{"https://partner.example", person.failing(partnerURL, reason.Busy), 503},
		{"*", person.failing(strangerURL, reason.ReplayStoreUnavailable), 503},
		{"partner", person.failing(strangerURL, reason.Replayed), 403},
	} {
		want := Decision{Status: c.status, AskSignature: c.status == 403 || c.status == 429}
		if c.status != 0 {
			want.Rule = "require " + c.require
		}
		if c.status == 503 {
			want.RetryAfter = 30 * time.Second
		}
		r := rules(t, Config{Require: strings.Fields(c.require), Exempt: []string{"*"}, Observe: true})
		if got := r.Require(c.visitor.get("/")); got != want {
			t.Errorf("require %s, %+v: got %+v, want %+v", c.require, c.visitor.verdict, got, want)
		}
	}
}

func TestConfigErrors(t *testing.T) {
	one := func(entry string) []string { return []string{entry} }
	signers := bots[len(bots)-1:]
	for _, c := range []struct {
		config      Config
		entry, want string
	}{
		{Config{Require: one("nobody")}, "nobody", `require: this handler has no agent, key or client_cert named "nobody"; for a built-in agent, add catalog`},
		{Config{Block: one("GPTBot")}, "GPTBot", "did you mean gptbot?"},
		{Config{Block: one("googlebot-image")}, "googlebot-image", "did you mean googlebot?"},
		{Config{Block: one("training")}, "training", "did you mean purpose=training?"},
		{Config{Exempt: one("OpenAI")}, "OpenAI", "did you mean operator=openai?"},
		{Config{Block: one("purpose=ai")}, "purpose=ai", "its bots have archive, assistant, preview, search, seo, training"},
		{Config{Block: one("operator=x"), Bots: []verifier.Bot{}}, "operator=x", "add crawlers"},
		{Config{Block: one("kind=x")}, "kind=x", "is not a bot's name"},
		{Config{Block: one("purpose=")}, "purpose=", "is not a bot's name"},
		{Config{Block: one("")}, "", "is not a bot's name"},
		{Config{Block: one("http://a.example")}, "http://a.example", "must start with https://"},
		{Config{Block: one("impostors"), Bots: signers}, "impostors", "cannot tell impostors"},
		{Config{Exempt: one("impostors")}, "impostors", "only block and limit"},
		{Config{Require: one("impostors")}, "impostors", "only block and limit"},
		{Config{Require: one("semrush")}, "semrush", "no request can be verified as semrush"},
		{Config{Require: one(strangerURL)}, strangerURL, "cannot verify"},
		{Config{Require: one(strangerURL + "?a"), Discover: true}, strangerURL + "?a", "any other query"},
		{Config{Limits: []Limit{{one("*"), "1/s"}, {one("nobody"), "1/s"}}}, "nobody", "limit: this handler has no agent"},
		{Config{Limits: []Limit{{nil, "1/s"}}}, "", "say which bots"},
		{Config{Limits: []Limit{{one("*"), "1/s"}, {one("*"), "fast"}}}, "", "is not a rate"},
	} {
		if c.config.Bots == nil {
			c.config.Bots = bots
		}
		_, err := New(c.config)
		got, ok := errors.AsType[*ConfigError](err)
		if !ok || !strings.Contains(got.Error(), c.want) || got.Entry != c.entry || got.Index != max(len(c.config.Limits)-1, 0) {
			t.Errorf("got %#v (%[1]v), want %s", err, c.want)
		}
	}
	rules(t, Config{Require: one(strangerURL), Registries: true})
	rules(t, Config{Require: one("impostors"), Bots: []verifier.Bot{{Name: "impostors", URL: partnerURL}}})
}

func TestSelector(t *testing.T) {
	s, err := ParseSelector([]string{"gptbot", "purpose=search", "https://partner.example"})
	if err != nil || !slices.Equal(s.Names(), []string{"gptbot"}) {
		t.Fatal(s, err)
	}
	all, _ := ParseSelector(nil)
	for i, c := range []struct {
		visitor        visitor
		selected, some bool
	}{
		{crawler("GPTBot"), true, true},
		{crawler("Applebot"), true, true},
		{partner, true, true},
		{crawler("ChatGPT-User"), false, true},
		{claiming("GPTBot", reason.UnknownClient), false, false},
		{person, false, false},
	} {
		if s.Selects(&c.visitor.verdict) != c.selected || all.Selects(&c.visitor.verdict) != c.some {
			t.Errorf("visitor %d", i)
		}
	}
}

// example is a site with the whole catalog, every option and a file of 500 rules.
func example(t testing.TB) Config {
	text := "User-agent: GPTBot\nUser-agent: Scrapy\nDisallow: /\nUser-agent: *\n"
	for i := range 250 {
		text += fmt.Sprintf("Disallow: /section%[1]d/\nDisallow: /shop/%[1]d/*?sort=\n", i)
	}
	return Config{
		Bots: verifier.Catalog(), Block: []string{"impostors", "purpose=training"}, Robots: robotsFile(t, text),
		Limits: []Limit{{[]string{"*"}, "1000000000/s"}}, Budgets: NewBudgets(),
	}
}

var commonRequests = map[string]*Request{
	"person":  person.get("/blog/2026/an-ordinary-post"),
	"crawler": crawler("Googlebot").get("/blog/2026/an-ordinary-post"),
	"signer":  partner.get("/blog/2026/an-ordinary-post/?page=2"),
	"claim":   claiming("Googlebot", reason.Unverifiable).get("/blog/2026/an-ordinary-post"),
}

func TestDecideDoesNotAllocate(t *testing.T) {
	r := rules(t, example(t))
	for name, req := range commonRequests {
		var d Decision
		if n := testing.AllocsPerRun(10, func() { d = r.Decide(req) }); n != 0 || d != (Decision{}) {
			t.Errorf("%s: %v allocations, %+v", name, n, d)
		}
	}
}

func BenchmarkDecide(b *testing.B) {
	r := rules(b, example(b))
	for name, req := range commonRequests {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				r.Decide(req)
			}
		})
	}
}

func BenchmarkNew(b *testing.B) {
	c := example(b)
	for b.Loop() {
		rules(b, c)
	}
}

// The plain way to find the first entry is to try each in turn.
func TestSelectorFindsItsFirstEntry(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	for range 2000 {
		id := identity{
			name: pick("", "a", "b"), agent: pick("", "https://a.example/keys"), purpose: pick("", "a", "b"), operator: pick("", "a", "b"),
			impostor: random.IntN(2) == 0,
		}
		selecting := map[string]bool{"*": true, id.name: true, id.agent: true, "purpose=" + id.purpose: true, "operator=" + id.operator: true, "impostors": id.impostor}
		var s Selector
		want := -1
		for i := range random.IntN(6) {
			text := pick("*", "a", "b", "https://a.example/keys", "purpose=a", "purpose=b", "operator=a", "operator=b", "impostors")
			e, _ := parseEntry(text)
			if text == "impostors" {
				e.kind = impostors
			}
			if s.add(e); want < 0 && selecting[text] {
				want = i
			}
		}
		if got := s.find(&id); (want < 0 && got != nil) || (want >= 0 && got != &s.entries[want]) {
			t.Fatalf("for %+v, %+v gives %+v, want entry %d", id, s.entries, got, want)
		}
	}
}
