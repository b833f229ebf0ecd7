package robots

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// policy parses rules that are separated by "|".
func policy(t testing.TB, rules string) *Policy {
	t.Helper()
	return parse(t, "User-agent: *\n"+strings.ReplaceAll(rules, "|", "\n")).Policy(Anyone)
}

func TestSpellings(t *testing.T) {
	for _, c := range []struct {
		rules string
		// The targets that both scopes refuse, that only SameFile does, and that neither does.
		refused, sameFile, allowed string
	}{
		{
			rules: "Disallow: /private/",
			refused: `/private/ /private/a //private/a /./private/a /x/../private/a /../private/a /%70rivate/a /private%2Fa /private%2fa
				/x/%2e%2e/private/a /x%2F..%2Fprivate/a /x//../private/a /x#/../private/a /x%3F/../private/a /private\a /x%5c..%5cprivate/a
				/private/../public http://h/private/a HTTPS://h:1//private/a http:/private/a http:///private/a private/a`,
			allowed: "/ /private /privateer/ /Private/a /%2570rivate/a /x?/../private/a /x/private/ http://private/ http://h?/private/ * a:b /% /%z1",
		},
		{
			rules:    "Disallow: /*.pdf$",
			refused:  "/a.pdf /a%2Epdf /a.pdf/. /a.pdf/x/.. /a.pdf/%2e",
			sameFile: "/a.pdf/ /a.pdf// /a.pdf%2F /a.pdf?x /a.pdf? /a.pdf/?x",
			allowed:  "/a.pdfx /a.pdf/b",
		},
		{rules: "Disallow: /a/$", refused: "/a/ /a// /a/./", sameFile: "/a/index.html /a/index.txt /a/index.html/ /a/index.html?x /a/?x", allowed: "/a /a/b"},
		{rules: "Disallow: /a/index.html", refused: "/a/index.html /a//index.html", sameFile: "/a/ /a// /a/?x", allowed: "/a /a/b/"},
		{rules: "Disallow: /index.html|Disallow: /*/index.html", refused: "/index.html /a/index.html", allowed: "/ /a/"},
		{rules: "Disallow: /a/index.html|Allow: /a/$", refused: "/a/index.html", allowed: "/a/"},
		{rules: "Disallow: /exact$", refused: "/exact //exact", allowed: "/exact/ /exact?q"},
		{rules: "Disallow: /|Allow: /*.html|Allow: /*?page=|Allow: /$", refused: "/a/ /a.html/../b", allowed: "/ /a/index.html /a.php?page=1 /a/?page=1"},
		{rules: "Disallow: /|Allow: /a/index.html", refused: "/a/b", allowed: "/a/ /a/index.html"},
		{rules: "Disallow: /private/|Allow: /*.style.css", refused: "/private/a.style.css/../b", sameFile: "/private/b.txt?.style.css /private/b?.style.css", allowed: "/private/a.style.css"},
		{rules: "Disallow: /a:b|Disallow: /c%3ad|Disallow: /%7Ee", refused: "/a:b /a%3Ab /c:d /c%3Ad /~e /%7ee"},
		{rules: "Disallow: /é|Disallow: /a b|Disallow: /%2A|Disallow: /a$b", refused: "/é /%c3%A9 /a%20b /* /%2a /a$b /a%24b", allowed: "/e /a"},
		{rules: "Disallow: /*%2C|Disallow: /*?a=/", refused: "/a%2Cb /?a=/", allowed: "/a,b /?a=%2F"},
		{rules: "Disallow: /|Allow: /a%2Fb$|Allow: /*%3A|Allow: /web/https://", refused: "/a/b /a%2Fbc", allowed: "/a%2Fb /x%3Ay /web/https://h/"},
		{rules: "Disallow: /*//", refused: "/a//b", allowed: "/a/b /to/https%3A%2F%2Fh"},
	} {
		p := policy(t, c.rules)
		for targets, want := range map[*string][2]bool{&c.refused: {true, true}, &c.sameFile: {false, true}, &c.allowed: {}} {
			for target := range strings.FieldsSeq(*targets) {
				if got := [2]bool{p.Forbids(target, SameURL) != "", p.Forbids(target, SameFile) != ""}; got != want {
					t.Errorf("%s: %s is refused by SameURL and SameFile: %v, want %v", c.rules, target, got, want)
				}
			}
		}
	}
}

func TestForbidsNamesTheRule(t *testing.T) {
	if got := policy(t, "disallow: /|DISALLOW:/a*%7e # why").Forbids("/ab~", SameURL); got != "Disallow: /a*%7e" {
		t.Errorf("got %q", got)
	}
}

func TestAgreesWithNaiveMatcher(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		target := rapid.StringMatching(`(/[ab]{1,4}){1,3}/?(\?[ab/]{0,3})?`).Draw(t, "target")
		text, longest, allowed := "User-agent: bot\n", -1, true
		for range rapid.IntRange(0, 30).Draw(t, "rules") {
			pattern := rapid.StringMatching(`[/*]([ab*]{1,3}[/?]?){0,3}\$?`).Draw(t, "pattern")
			allows := rapid.Bool().Draw(t, "allows")
			text += map[bool]string{true: "Allow: ", false: "Disallow: "}[allows] + pattern + "\n"
			text += rapid.SampledFrom([]string{"", "", "User-agent: other\nDisallow: /\nUser-agent: bot\n"}).Draw(t, "break")

			expression := strings.NewReplacer("*", ".*", "?", `\?`).Replace(pattern)
			if regexp.MustCompile("^"+expression).MatchString(target) && (len(pattern) > longest || len(pattern) == longest && allows) {
				longest, allowed = len(pattern), allows
			}
		}
		f, err := Parse([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		if rule := forbids(f, "bot", target); (rule == "") != allowed {
			t.Fatalf("allowed should be %v, got %q", allowed, rule)
		}
		disguise := rapid.SampledFrom([]string{"/", "/.", "/x/..", "/%2e%2E", "/x%2F..", "http://host"}).Draw(t, "disguise")
		urlPath, query := cutQuery(target)
		if spelled := disguise + strings.ReplaceAll(urlPath, "a", "%61") + query; !allowed && forbids(f, "bot", spelled) == "" {
			t.Fatalf("%s is allowed", spelled)
		}
	})
}

// hostile returns files of the largest size, each with a target of 16 KiB that it makes work hard.
func hostile() map[string][2]string {
	fill := func(line func(i int) string) string {
		var text strings.Builder
		for i := 0; text.Len() < MaxBytes; i++ {
			text.WriteString(line(i) + "\n")
		}
		return "User-agent: *\n" + text.String()
	}
	as := strings.Repeat("a", 16<<10)
	nearMiss := "/ab/ba/" + as + "/x/../index.html?q"
	return map[string][2]string{
		"many stars":      {fill(func(int) string { return "Disallow: /" + strings.Repeat("*a", 2000) + "*z" }), "/" + as},
		"stars that hit":  {fill(func(int) string { return "Disallow: /" + strings.Repeat("*a", 2000) + "*b" }), nearMiss},
		"short searches":  {fill(func(int) string { return "Disallow:*aab" }), nearMiss},
		"long searches":   {fill(func(i int) string { return "Disallow: /*" + as[:70+i%900] + "b" }), nearMiss},
		"nested prefixes": {fill(func(i int) string { return "Disallow: /" + as[:i] + "$" }), "/" + as + "/x/../index.html?q"},
		"many groups":     {fill(func(int) string { return "Allow:/*z\nUser-agent:*" }), nearMiss},
		"escapes":         {fill(func(i int) string { return fmt.Sprint("Disallow: /*z", i) }), "//" + strings.Repeat("\xff", 16<<10) + "/index.html?q"},
	}
}

func TestWorkIsBounded(t *testing.T) {
	for name, c := range hostile() {
		m := matcher{groups: parse(t, c[0]).Policy(Anyone).groups, scope: SameFile}
		rule := m.decide(respell(c[1], decodedInURL))
		if m.work > maxWork+64<<10 || (rule == tooCostly) != (m.work > maxWork) {
			t.Errorf("%s: searched %d bytes, and found %v", name, m.work, rule)
		}
	}
}

// typical returns a policy of n rules, one in five of them with wildcards.
func typical(t testing.TB, n int) *Policy {
	var rules []string
	for i := range n / 5 {
		rules = append(rules, fmt.Sprintf("Disallow: /shop/item%[1]d/|Disallow: /section%[1]d|Allow: /section%[1]d/open|"+
			"Disallow: /blog/%[1]d/draft$|Disallow: /*?filter%[1]d=", i))
	}
	return policy(t, strings.Join(rules, "|"))
}

func TestLongURLPassesLargeFile(t *testing.T) {
	if rule := typical(t, 4000).Forbids("/a?filter="+strings.Repeat("0123456789filter1&", 110), SameURL); rule != "" {
		t.Errorf("refused: %s", rule)
	}
}

func TestMatchDoesNotAllocate(t *testing.T) {
	p := typical(t, 500)
	for _, target := range []string{"/blog/7/post.html?page=2", "/section7/", "/caf%C3%A9/", "/.well-known/a"} {
		if n := testing.AllocsPerRun(10, func() { p.Forbids(target, SameFile) }); n != 0 {
			t.Errorf("%s: %v allocations", target, n)
		}
	}
}

func BenchmarkForbids(b *testing.B) {
	p := typical(b, 500)
	for b.Loop() {
		p.Forbids("/blog/2026/an-ordinary-post?page=2", SameURL)
	}
}

func BenchmarkHostile(b *testing.B) {
	for name, c := range hostile() {
		b.Run(name, func(b *testing.B) {
			p := parse(b, c[0]).Policy(Anyone)
			for b.Loop() {
				p.Forbids(c[1], SameFile)
			}
		})
	}
}
