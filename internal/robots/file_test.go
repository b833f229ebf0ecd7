package robots

import (
	"maps"
	"regexp"
	"strings"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

func parse(t testing.TB, text string) *File {
	t.Helper()
	f, err := Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return f
}

// forbids is what a crawler asks: its own groups if it has any, and else those for anyone.
func forbids(f *File, token, target string) string {
	policy := f.Policy(token)
	if policy == nil {
		policy = f.Policy(Anyone)
	}
	return policy.Forbids(target, SameURL)
}

// departures are the cases of Google's suite in which this package differs, with the reason.
var departures = map[string]string{
	"correctness/non-ascii-paths#1.1": sameEscapes,
	"correctness/non-ascii-paths#2.1": sameEscapes,
	"correctness/non-ascii-paths#3.0": sameEscapes,
	"correctness/user-agent-name#0.0": spaces,
	"correctness/user-agent-name#0.1": spaces,
	"correctness/user-agent-name#1.2": spaces,
	"correctness/user-agent-name#1.3": spaces,
	"correctness/user-agent-name#2.2": spaces,
	"correctness/user-agent-name#2.3": spaces,
	"correctness/user-agent-name#3.2": spaces,
	"correctness/user-agent-name#3.3": spaces,
	"stress/369883#0.6":               digits,
	"stress/369883#0.7":               digits,
	"stress/369883#0.8":               digits,
	"stress/369883#0.9":               digits,
	"stress/860237#0.8":               digits,
	"stress/860237#0.9":               digits,
}

const (
	sameEscapes = "RFC 9309 compares paths after it has given each byte one spelling"
	spaces      = "a token may hold spaces"
	digits      = "a token may hold digits"
)

func TestGoogleCases(t *testing.T) {
	suite := testenv.JSONVector[struct {
		Cases []struct {
			ID, Robots, URL, Expected string
			Raw                       []byte `json:"robots_base64"`
			UserAgent                 string `json:"user_agent"`
		}
	}](t, "robots/cases.json")
	if len(suite.Cases) != 400 {
		t.Fatalf("%d cases", len(suite.Cases))
	}
	for _, c := range suite.Cases {
		if c.Raw == nil {
			c.Raw = []byte(c.Robots)
		}
		rule := ""
		if f, err := Parse(c.Raw); err == nil { // Nothing is enforced without a file.
			rule = forbids(f, c.UserAgent, c.URL)
		}
		agrees := (rule != "") == (c.Expected == "disallowed")
		if why, departs := departures[c.ID]; agrees == departs {
			t.Errorf("%s: %q at %q is %s, got %q (departure: %q) in %.300q", c.ID, c.UserAgent, c.URL, c.Expected, rule, why, c.Raw)
		}
	}
}

// summary lists what a file means: each token with its rules.
func summary(f *File) map[string]string {
	rules := map[string]string{}
	for key, policy := range f.policies {
		for _, g := range policy.groups {
			rules[key] += strings.Join(g.written, "\n") + "\n"
		}
	}
	return rules
}

func checkVariants(t *testing.T, text string) {
	clean := parse(t, text)
	want := summary(clean)
	if len(want) == 0 {
		t.Fatal("no groups")
	}
	names := regexp.MustCompile(`(?im)^(user-agent:.*|(dis)?allow:)`)
	for name, variant := range map[string]string{
		"CRLF":             strings.ReplaceAll(text, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(text, "\n", "\r"),
		"BOM":              "\xEF\xBB\xBF" + text,
		"two bytes of BOM": "\xEF\xBB" + text,
		"one byte of BOM":  "\xEF" + text,
		"upper case":       names.ReplaceAllStringFunc(text, strings.ToUpper),
		"lower case":       names.ReplaceAllStringFunc(text, strings.ToLower),
		"padded":           "\n \t" + strings.ReplaceAll(text, "\n", " \t\n\n\t "),
		"no final newline": strings.TrimRight(text, "\n"),
	} {
		f := parse(t, variant)
		if !maps.Equal(summary(f), want) || f.skipped != clean.skipped {
			t.Errorf("%s: reads differently; skipped %s", name, f.Skipped())
		}
	}
}

func TestVariantsReadTheSame(t *testing.T) {
	checkVariants(t, "User-agent: MJ12bot\nUser-agent: Two Words\nDisallow: /A # why\nAllow: /A/b$\n\nUser-agent: *\nDisallow: /*?\n")
}

func TestRealFiles(t *testing.T) {
	for name, c := range map[string]struct{ token, allowed, disallowed string }{
		"www.google.com.txt":   {"Bingbot", "/search/about", "/search?q=x"},
		"en.wikipedia.org.txt": {"Googlebot", "/wiki/Talk:Robot", "/wiki/Special%3aSearch"},
		"www.linkedin.com.txt": {"Googlebot", "/in/someone", "/addContacts"},
		"ai.robots.txt":        {"GPTBot", "", "/"},
	} {
		t.Run(name, func(t *testing.T) {
			text := strings.ReplaceAll(string(testenv.Vector(t, "robots/"+name)), "\r\n", "\n")
			checkVariants(t, strings.TrimPrefix(text, byteOrderMark))
			f := parse(t, text)
			if c.allowed != "" && forbids(f, c.token, c.allowed) != "" || forbids(f, c.token, c.disallowed) == "" {
				t.Errorf("%s should have %s and not %s", c.token, c.allowed, c.disallowed)
			}
			if f.Skipped() != "" {
				t.Errorf("skipped %s", f.Skipped())
			}
		})
	}
}

func TestGroups(t *testing.T) {
	f := parse(t, `Disallow: /orphan
useragent: A1bot/2.0 (old)
Crawl-delay: 5
Sitemap: https://example.com/map.xml
User agent : Two Words
dissallow /shared

User-agent: *
Disallow: /anyone
User-agent: a1BOT*
Disallow: /merged
User-agent: Free
Disallow:
User-agent: Last
`)
	want := map[string]string{
		"a1bot": "Disallow: /shared\nDisallow: /merged\n", "two words": "Disallow: /shared\n",
		"*": "Disallow: /anyone\n", "free": "\n", "last": "\n",
	}
	if got := summary(f); !maps.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestSkipped(t *testing.T) {
	got := parse(t, "Allow: /a\r\nUser-agent: *\r\nnonsense\x1b\r\nDisallow: private\r\nUser-agent:\r\nHost: example.com\r\n").Skipped()
	want := `line 1 ("Allow: /a") comes before any User-agent line; line 3 ("nonsense\x1b") is not a field and its value; ` +
		`line 4 ("Disallow: private") has a path that does not start with / or *; line 5 ("User-agent:") names no bot`
	if got != want {
		t.Errorf("got %s", got)
	}
	if got := parse(t, strings.Repeat("nonsense\n", 100)).Skipped(); !strings.HasSuffix(got, "; and 95 more lines") {
		t.Errorf("got %s", got)
	}
	if got := parse(t, "# nothing\n\n").Skipped(); got != "" {
		t.Errorf("got %s", got)
	}
}

func TestOtherKindsOfFile(t *testing.T) {
	for body, want := range map[string]string{
		"\n<!DOCTYPE html><pre>\nUser-agent: *\nDisallow: /\n</pre>": "HTML",
		"\xEF\xBB\xBF<h1>Not found</h1>":                             "HTML",
		`{"error": "not found"}`:                                     "JSON",
		"{\\rtf1\\ansi\nUser-agent: *\\\n}":                          "plain text",
		"U\x00s\x00e\x00r\x00":                                       "UTF-8",
	} {
		if _, err := Parse([]byte(body)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", body, err, want)
		}
	}
	if f := parse(t, "<br>a warning from PHP\nUser-agent: *\nDisallow: /a\n"); forbids(f, "bot", "/a") == "" {
		t.Error("a stray tag hides the rules")
	}
}

func TestOnlyTheStartIsEnforced(t *testing.T) {
	head, cut := "User-agent: *\nDisallow: /early\n#", "\nDisallow: /"
	whole := head + strings.Repeat("x", MaxBytes-len(head)-len(cut)) + cut + "late\n"
	for _, text := range []string{whole, whole[:MaxBytes]} {
		f := parse(t, text)
		if forbids(f, "bot", "/early") == "" || forbids(f, "bot", "/late") != "" {
			t.Errorf("%d bytes: enforces %q", len(text), summary(f))
		}
	}
	if f := parse(t, whole); !strings.Contains(f.Skipped(), "500 KiB") || string(f.Publish(nil, nil)) != whole {
		t.Errorf("the rest should be reported and still published; skipped %q", f.Skipped())
	}
}

func TestPolicyOfSender(t *testing.T) {
	f := parse(t, "User-agent: *\nUser-agent: Mozilla\nUser-agent: Code\nUser-agent: Spider\nUser-agent: Scrapy\nUser-agent: Kangaroo Bot\nDisallow: /\n")
	for header, named := range map[string]bool{
		"Scrapy/2.11 (+https://scrapy.org)":          true,
		"Mozilla/5.0 (compatible; kangaroo bot/1.0)": true,
		"Spider/2": true,
		"Sogou web spider/4.0(+http://www.sogou.com/docs/help/)": false,
		"Mozilla/5.0 (X11) Code/1.96.0 Chrome/128.0":             false,
		"Mozilla/5.0 (Linux; Android 9; Spider) Chrome/120.0":    false,
		"Spider Solitaire/5 CFNetwork/1490":                      false,
		"NotScrapy/1":                                            false,
		"*":                                                      false,
		"":                                                       false,
	} {
		if got := f.PolicyOfSender(header) != nil; got != named {
			t.Errorf("%q: got %v", header, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("User-agent: bot\nAllow: /a*b$\nDisallow: /%7e\r\nUser-agent: *\rDisallow: /*?", "/x/../%61b?c")
	f.Add("\xEF\xBBAllow: /\nuseragent other\nallow: /%2F//index.html\nUser-agent: bot\nDisallow: /a%3A", "http://h//a:/index.html/")
	f.Fuzz(func(t *testing.T, text, target string) {
		file, err := Parse([]byte(text))
		if err != nil {
			return
		}
		for _, policy := range file.policies {
			if policy.Forbids(target, SameURL) != "" && policy.Forbids(target, SameFile) == "" {
				t.Error("SameFile allows what SameURL does not")
			}
		}
		served := parse(t, string(file.Publish([]string{"bot"}, nil)))
		if forbids(served, "bot", target) == "" {
			t.Error("the served copy admits the blocked bot")
		}
		want := summary(file)
		want["bot"] = "Disallow: /\n"
		if got := summary(served); !maps.Equal(got, want) {
			t.Errorf("the served copy says %q, want %q", got, want)
		}
	})
}
