package agents

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	const wellKnown = "https://bot.example" + WellKnownPath
	for text, want := range map[string]string{
		"https://bot.example": wellKnown, "HTTPS://Bot.Example:443/": wellKnown, "https://bot.example.:0443": wellKnown,
		"https://bot.example:/#x": wellKnown, wellKnown: wellKnown, "https://bot.example/?a=%7e": wellKnown + "?a=~",
		"https://bot.example/a/%2e%2E/%2ewell-known/./http-message-signatures-directory": wellKnown,

		"https://bot.example:8443/a//b/":     "https://bot.example:8443/a//b/",
		"https://bot.example/a/b/..":         "https://bot.example/a/",
		"https://bot.example/%2f%41{x} é%0a": "https://bot.example/%2FA%7Bx%7D%20%C3%A9%0A",
		"https://bücher.example/K":           "https://xn--bcher-kva.example/K",
		"https://[2001:DB8:0::1]/k":          "https://[2001:db8::1]/k",
		"https://a_b.r3--x.example/k":        "https://a_b.r3--x.example/k",
	} {
		if got, err := Parse(text); err != nil || got.String() != want || strings.Contains(got.ID, "?") {
			t.Errorf("%s: got %+v, %v; want %s", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"": "https://", "bot.example": "https://", "http://bot.example": "https://", "https:bot": "https://", "https:///k": "https://",
		"https://bot.example@evil.example": "user name", "https://bot.example:0": "port", "https://bot.example:65536": "port",
		"https://<b>.example": "not a host name", "https://:443": "not a host name", "https://[fe80::1%25eth0]": "not a host name",
		"https://a..example": "not a host name", "https://bot.example/\n": "not a URL",
		"https://bot.example/" + strings.Repeat("a", maxURLBytes): "limit", "https://bot.example/" + strings.Repeat("{", 1000): "limit",
	} {
		if got, err := Parse(text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.50s: got %.50v, %v; want %q", text, got, err, want)
		}
	}
}

func TestErrorsDoNotRepeatAPassword(t *testing.T) {
	for _, text := range []string{"https://user:secret@bot.example", "https://user:secret/x@bot.example", "https://user:secret?@bot.example"} {
		if _, err := Parse(text); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestOrigin(t *testing.T) {
	for text, want := range map[string]string{
		"https://bot.example": "https://bot.example", "https://bot.example:8443//a/?b=/": "https://bot.example:8443", "https://[::1]/k": "https://[::1]",
	} {
		if u, _ := Parse(text); u.Origin() != want {
			t.Errorf("%s: got %q, want %q", text, u.Origin(), want)
		}
	}
}

func TestDomain(t *testing.T) {
	for text, want := range map[string]string{
		"https://bot.example": "bot.example", "https://bot.example/keys": "", "https://bot.example/~user" + WellKnownPath: "",
	} {
		if u, _ := Parse(text); u.Domain() != want {
			t.Errorf("%s: got %q, want %q", text, u.Domain(), want)
		}
	}
}

func checkNormal(t *testing.T, u URL) {
	if strings.ContainsFunc(u.String(), func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`{}"\<>#`, r) }) {
		t.Fatalf("%q is not safe as a placeholder", u)
	}
	for _, text := range []string{u.String(), u.Short()} {
		if again, err := Parse(text); err != nil || again != u {
			t.Fatalf("%+v became %+v, %v", u, again, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("https://Bot.Example.:443/a/../%7e{b}?q=%zz#f")
	f.Add("https://[::ffff:1.2.3.4]:1/é")
	f.Fuzz(func(t *testing.T, text string) {
		if u, err := Parse(text); err == nil {
			checkNormal(t, u)
		}
	})
}

func TestRegistry(t *testing.T) {
	const clean = "# bots\nhttps://a.example/keys?v=1\nhttp://plain.example\nhttps://B.example # a comment\nhttps://a.example/keys?v=2\nhttps://c.example/k Name\n"
	for name, text := range map[string]string{
		"clean": clean, "CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "CR": strings.ReplaceAll(clean, "\n", "\r"),
		"stray spaces": strings.ReplaceAll(clean, "\n", " \u00a0\n\t"), "blank lines": clean + "\n\n", "no final newline": strings.TrimSpace(clean),
	} {
		r, err := ParseRegistry([]byte(text))
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		got := fmt.Sprint(slices.Sorted(maps.Keys(r.URLs)), r.URLs["https://a.example/keys"], r.Skipped, r.FirstSkipped)
		if want := "[https://a.example/keys https://b.example" + WellKnownPath + "] https://a.example/keys?v=1 3 line 3: the URL must start with https://"; got != want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestRegistryLimits(t *testing.T) {
	var list strings.Builder
	for i := range MaxRegistryEntries {
		fmt.Fprintf(&list, "https://bot%d.example\n", i)
	}
	for text, want := range map[string]string{
		list.String(): "<nil>", "# none yet": "<nil>", list.String() + "https://one.more": "limit of 10000", "<html>\n<p>Blocked": "not a list",
	} {
		if _, err := ParseRegistry([]byte(text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.20q: got %v, want %s", text, err, want)
		}
	}
}

// FuzzParseRegistry checks that nothing on other lines spoils a good one.
func FuzzParseRegistry(f *testing.F) {
	f.Add("# c\r\nhttps://a.example/x?y # z\rdata:,\n")
	f.Fuzz(func(t *testing.T, text string) {
		r, err := ParseRegistry([]byte(text + "\nhttps://good.example/keys"))
		if err != nil || r.URLs["https://good.example/keys"].ID == "" {
			t.Fatalf("the good line was lost: %v", err)
		}
		for _, u := range r.URLs {
			checkNormal(t, u)
		}
	})
}
