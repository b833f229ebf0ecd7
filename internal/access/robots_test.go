package access

import (
	"strings"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/robots"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
	"github.com/caddy-web-bot-auth/webbotauth/internal/useragent"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

const iMessagePreview = "Mozilla/5.0 (Macintosh; Intel Mac OS X 10_11_1) AppleWebKit/601.2.4 (KHTML, like Gecko) Version/9.0.1 Safari/601.2.4 " + iMessage

func TestWhichGroupBinds(t *testing.T) {
	groups := []string{"*", "Googlebot", "Googlebot-Image", "Slurp", "Scrapy", "SemrushBot", "SemrushBot-SWA", "facebookexternalhit", "Chrome"}
	var text strings.Builder
	for _, token := range groups {
		text.WriteString("User-agent: " + token + "\nDisallow: /" + strings.ReplaceAll(token, "*", "%2A") + "$\n")
	}
	file := robotsFile(t, text.String())
	for name, c := range map[string]struct {
		visitor       visitor
		exempt, binds string
	}{
		"person":                          {person, "", ""},
		"own token":                       {crawler("Googlebot"), "", "Googlebot"},
		"the token that it sent":          {crawler("Googlebot-Image"), "", "Googlebot-Image"},
		"further token":                   {crawler("Applebot"), "", "Googlebot"},
		"claim":                           {claiming("Yahoo! Slurp", reason.Unverifiable), "", "Slurp"},
		"no group":                        {crawler("GPTBot"), "", "*"},
		"another token buys nothing":      {crawler("GPTBot").as("Scrapy GPTBot"), "", "*"},
		"assistant":                       {crawler("ChatGPT-User"), "", ""},
		"named preview":                   {claiming("facebookexternalhit", reason.Unverifiable), "", "facebookexternalhit"},
		"iMessage":                        {claiming("facebookexternalhit", reason.Unverifiable).as(iMessagePreview), "", ""},
		"iMessage without crawlers":       {sending(iMessagePreview), "", ""},
		"prefix":                          {claiming("SemrushBot*", reason.Unverifiable).as("SemrushBot-BA/1"), "", "SemrushBot"},
		"prefix with a group of its own":  {claiming("SemrushBot*", reason.Unverifiable).as("SemrushBot-SWA/1"), "", "SemrushBot-SWA"},
		"other client":                    {sending("curl/8"), "", ""},
		"other client that is named":      {sending("Scrapy/2"), "", "Scrapy"},
		"signer":                          {partner, "", "*"},
		"signer that sends a token":       {partner.as("Scrapy/2"), "", "Scrapy"},
		"signer with another bot's token": {claiming("Googlebot", "").signing(partnerURL), "", "* Googlebot"},
		"discovered signer":               {person.signing(strangerURL), "", "*"},
		"failed signature":                {person.failing(partnerURL, reason.Expired), "", "*"},
		"unknown agent":                   {person.failing(strangerURL, reason.UnknownAgent), "", ""},
		"exempt":                          {partner.as("Scrapy/2"), "partner", ""},
		"everyone exempt":                 {sending("Scrapy/2"), "*", ""},
		"exempt impostor":                 {claiming("Googlebot", reason.Impostor), "*", "Googlebot"},
		"exempt failed signature":         {sending("Scrapy/2").failing(partnerURL, reason.BadSignature), "partner", "Scrapy"},
		"the same over a claim":           {claiming("GPTBot", "").failing(partnerURL, reason.BadSignature), "partner", "*"},
	} {
		r := rules(t, Config{Robots: file, Exempt: strings.Fields(c.exempt)})
		var binds []string
		for _, token := range groups {
			if d := r.Decide(c.visitor.get("/" + token)); d.Status == 403 && d.Action == Disallowed && strings.HasPrefix(d.Rule, "Disallow: /") {
				binds = append(binds, token)
			}
		}
		if got := strings.Join(binds, " "); got != c.binds {
			t.Errorf("%s: bound by %q, want %q", name, got, c.binds)
		}
	}
}

func TestSearchEnginesGetEveryURLThatIsAllowed(t *testing.T) {
	r := rules(t, Config{Robots: robotsFile(t, "User-agent: *\nDisallow: /a/index.html")})
	if r.Decide(crawler("Googlebot").get("/a/")).Status != 0 || r.Decide(crawler("GPTBot").get("/a/")).Status != 403 {
		t.Error("only the search engine should get the folder's URL")
	}
}

func TestWithoutACopy(t *testing.T) {
	for _, file := range []func() *robots.File{nil, func() *robots.File { return nil }} {
		r := rules(t, Config{Robots: file})
		if _, ok := r.RobotsTxt(); ok || r.Decide(crawler("GPTBot").get("/")) != (Decision{}) {
			t.Error("something is served or enforced")
		}
	}
}

func TestListOfAICrawlers(t *testing.T) {
	text := string(testenv.Vector(t, "robots/ai.robots.txt"))
	catalog := verifier.Catalog()
	claims := map[string]verifier.Claim{}
	for _, bot := range catalog {
		for _, token := range bot.UserAgents {
			claims[token] = verifier.Claim{Name: bot.Name, Crawler: bot.Name, Token: token}
		}
	}
	r := rules(t, Config{Bots: catalog, Robots: robotsFile(t, text)})
	for mode, index := range map[string]*useragent.Index[verifier.Claim]{"with crawlers": useragent.NewIndex(claims), "without": nil} {
		refuses := func(userAgent string) bool {
			v := sending(userAgent)
			v.verdict.Claim, _ = index.Find(userAgent)
			return r.Decide(v.get("/page")).Status == 403
		}
		var passed []string
		for line := range strings.Lines(text) {
			token, isAgent := strings.CutPrefix(strings.TrimSpace(line), "User-agent: ")
			if isAgent && (!refuses(token) || !refuses("Mozilla/5.0 (compatible; "+token+"/1.0; +https://bot.example)")) {
				passed = append(passed, token)
			}
		}
		// People's editors send these.
		if got := strings.Join(passed, " "); got != "Code Cursor Devin Trae" {
			t.Errorf("%s, these pass: %s", mode, got)
		}
		for _, userAgent := range []string{
			browser, iMessagePreview, "",
			"Mozilla/5.0 (iPhone; CPU iPhone OS 18_1 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Mobile/15E148 [FBAN/FBIOS;FBAV/490.0]",
			"Mozilla/5.0 (X11; Linux x86_64; rv:133.0) Gecko/20100101 Firefox/133.0",
			"Mozilla/5.0 (Linux; Android 9; CUBOT_NOTE_S) AppleWebKit/537.36 Chrome/120.0 Mobile Safari/537.36 DuckDuckGo/5",
			"Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Code/1.96.2 Chrome/128.0 Electron/32.2.6 Safari/537.36",
			"Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)",
			"Sogou web spider/4.0(+http://www.sogou.com/docs/help/webmasters.htm#07)",
		} {
			if refuses(userAgent) {
				t.Errorf("%s, %q is refused", mode, userAgent)
			}
		}
	}
}
