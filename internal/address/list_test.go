package address

import (
	"fmt"
	"html"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
	"github.com/caddy-web-bot-auth/webbotauth/internal/textfile"
)

// writtenPrefix finds the entries of the published lists without the parser's help.
var writtenPrefix = regexp.MustCompile(`(?m)(?:^|Prefix": *")([0-9a-f]+[.:][0-9a-f.:/]+)`)

func TestPublishedListsLoadWhole(t *testing.T) {
	for _, name := range []string{
		"bingbot.json", "geofeed-linode.excerpt.csv", "google-googlebot.json", "jafar-01-example3.json", "openai-chatgpt-user.json",
		"openai-gptbot.json", "perplexitybot.json", "sentry-uptime.txt", "telegram-cidr.txt",
	} {
		clean := string(testenv.Vector(t, "address-lists/"+name))
		want := map[string]bool{}
		for _, match := range writtenPrefix.FindAllStringSubmatch(clean, -1) {
			want[match[1]] = true
		}
		variants := map[string]string{
			"clean":       clean,
			"BOM":         "\ufeff" + clean,
			"CRLF":        strings.ReplaceAll(clean, "\n", "\r\n"),
			"CR":          strings.ReplaceAll(clean, "\n", "\r"),
			"blank lines": "\n \n" + strings.ReplaceAll(clean, "\n", " \n\n\t"),
			"U+200B":      strings.ReplaceAll(clean, ".", "\u200b."),
		}
		if strings.HasSuffix(name, ".json") {
			block := strings.ReplaceAll(html.EscapeString(clean), "  ", "&nbsp; ")
			variants["page"] = `<!DOCTYPE html><p>Ask 203.0.113.200 with <code>curl</code>.<pre><code class="json"><b>` + block + "</b></code></pre>"
		} else {
			variants["comments"] = "# one\n// two\n; three\n" + strings.ReplaceAll(clean, "\n", " # four\n")
			variants["header"] = "IP Address,Country\n" + strings.ToUpper(clean)
		}
		for variant, text := range variants {
			body, err := textfile.Decode([]byte(text))
			if err != nil {
				t.Fatal(err)
			}
			for _, parse := range []func([]byte) (*Ranges, error){ParseFetched, ParseFile} {
				ranges, err := parse(body)
				if err != nil || ranges.Len() != len(want) || ranges.Skipped() != "" {
					t.Fatalf("%s, %s: %d of %d prefixes, skipped %q, error %v", name, variant, ranges.Len(), len(want), ranges.Skipped(), err)
				}
				for prefix := range want {
					if first, _, _ := strings.Cut(prefix, "/"); !ranges.Contains(netip.MustParseAddr(first)) {
						t.Errorf("%s, %s: %s is missing", name, variant, prefix)
					}
				}
			}
		}
	}
}

func TestListForms(t *testing.T) {
	for _, body := range []string{
		"192.0.2.7",
		"192.0.2.5/29",
		"::ffff:192.0.2.7",
		"::ffff:192.0.2.0/125",
		"\"prefix\";\"country\"\n\"192.0.2.7\";\"US\"",
		`{"prefixes":[{"ipv4Prefix":"192.0.2.7"}]}`,
		`{"prefixes":[{"ip_prefix":"192.0.2.7/32"}]}`,
		`{"creationTime":1,"prefixes":[{"ipv4Prefix":"\u200b192.0.2.0/29 ","ipv6Prefix":null,"new":{}}]}`,
	} {
		ranges, err := ParseFetched([]byte(body))
		if err != nil {
			t.Errorf("%s: %v", body, err)
		}
		for addr, want := range map[string]bool{"192.0.2.7": true, "::ffff:192.0.2.7": true, "192.0.2.8": false, "::c000:207": false} {
			if ranges.Contains(netip.MustParseAddr(addr)) != want {
				t.Errorf("%s: Contains(%s) is not %t", body, addr, want)
			}
		}
		if ranges.Contains(netip.Addr{}) {
			t.Errorf("%s holds the unknown address", body)
		}
	}
}

func TestOnlyFetchedListsSkipRanges(t *testing.T) {
	for prefix, want := range map[string]string{
		"10.1.0.0/16": "is private", "100.64.0.1": "is private", "::1": "is private", "fd00::/48": "is private", "::ffff:127.0.0.1": "is private",
		"192.128.0.0/10": "holds private", "0.0.0.0/0": "wider than /10", "::ffff:0:0/96": "wider than /10", "34.0.0.0/9": "wider than /10", "2600::/23": "wider than /24",
	} {
		body := []byte("34.64.0.0/10\n2a00::/24\n" + prefix)
		fetched, err := ParseFetched(body)
		if err != nil || fetched.Len() != 2 || !strings.HasPrefix(fetched.Skipped(), "line 3: ") || !strings.Contains(fetched.Skipped(), want) {
			t.Errorf("%s: skipped %q, error %v", prefix, fetched.Skipped(), err)
		}
		if own, err := ParseFile(body); err != nil || own.Len() != 3 {
			t.Errorf("%s in a file: %d prefixes, error %v", prefix, own.Len(), err)
		}
		if _, err := ParseFetched([]byte(prefix)); err == nil || !strings.Contains(err.Error(), "no usable address") {
			t.Errorf("%s alone: %v", prefix, err)
		}
	}
}

func TestUnreadableEntryIsSkippedIfFetchedAndFailsAFile(t *testing.T) {
	const start = `{"prefixes":[{"ipv4Prefix":"192.0.2.1"},{"ipv6Prefix":"2001:db8::1"},`
	for body, want := range map[string]string{
		"192.0.2.1\r\n\r\n192.0.2.2\r\n192.0.2.0/33": `line 4: "192.0.2.0/33" needs a prefix length from 0 to 32`,
		"192.0.2.1\n\x1b[2J\n192.0.2.2":              `line 2: "\x1b[2J" is not an address`,
		"192.0.2.1\nfe80::1%eth0\n192.0.2.2":         `line 2: "fe80::1%eth0" is not an address`,
		start + `{}]}`:                               "entry 3: it needs one string",
		start + `7]}`:                                "entry 3: it needs one string",
		start + `{"ipv4Prefix":"192.0.2.3","ipv6Prefix":"2001:db8::3"}]}`: "entry 3: it needs one string",
	} {
		if ranges, err := ParseFetched([]byte(body)); err != nil || ranges.Len() != 2 || !strings.HasPrefix(ranges.Skipped(), want) {
			t.Errorf("%q: skipped %q, error %v", body, ranges.Skipped(), err)
		}
		if _, err := ParseFile([]byte(body)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q as a file: %v", body, err)
		}
	}
	ranges, _ := ParseFetched([]byte("192.0.2.1\n" + strings.Repeat("10.0.0.1\n", 500)))
	if !strings.HasSuffix(ranges.Skipped(), "line 4: 10.0.0.1/32 is private; and 497 more") {
		t.Errorf("skipped %q", ranges.Skipped())
	}
}

func TestErrorPageIsNoList(t *testing.T) {
	for body, want := range map[string]string{
		"":                "empty",
		"# nothing yet\n": "empty",
		`{"prefixes":[]}`: "empty",
		"<html><h1>Blocked</h1>\n203.0.113.9\n<pre>203.0.113.9</pre></html>": "HTML page",
		`<pre>{"prefixes":[{"ipv4Prefix":"192.0.2.1"}, ...]}</pre>`:          "bad JSON",
		"Access denied for\n203.0.113.9\n":                                   `not an address list: line 1: "Access"`,
		strings.Repeat("192.0.2.1\n192.0.2.2\nx\n", maxUnreadable+1):         "not an address list",
		`{"error":"rate limited","ip":"203.0.113.9"}`:                        `no "prefixes"`,
		`["203.0.113.9"]`: `no "prefixes"`,
		"{\"prefixes\":[\n{\"ipv4Prefix\":\"192.0.2.1\"},": "line 2: bad JSON",
	} {
		if _, err := ParseFetched([]byte(body)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q: got %v, want %q", body, err, want)
		}
	}
}

func TestRangesAgreeWithTheirPrefixes(t *testing.T) {
	addrs := rapid.Custom(func(t *rapid.T) netip.Addr {
		form := rapid.SampledFrom([]string{"192.0.%d.%d", "2001:db8:%x::%x"}).Draw(t, "family")
		return netip.MustParseAddr(fmt.Sprintf(form, rapid.Byte().Draw(t, "high"), rapid.Byte().Draw(t, "low")))
	})
	rapid.Check(t, func(t *rapid.T) {
		var prefixes []netip.Prefix
		var text []byte
		for _, addr := range rapid.SliceOfN(addrs, 1, 20).Draw(t, "starts") {
			prefix := netip.PrefixFrom(addr, rapid.IntRange(addr.BitLen()/3, addr.BitLen()).Draw(t, "bits"))
			prefixes, text = append(prefixes, prefix), fmt.Appendln(text, prefix)
		}
		ranges, err := ParseFile(text)
		if addr := addrs.Draw(t, "client"); err != nil || ranges.Contains(addr) != Within(prefixes, addr) {
			t.Fatalf("wrong about %s in %v (error %v)", addr, prefixes, err)
		}
	})
}

func FuzzParseFetched(f *testing.F) {
	f.Add([]byte("ip,country\n192.0.2.0/24,US\n::ffff:10.0.0.0/104\n"))
	f.Add([]byte(`{"prefixes":[{"ipv4Prefix":"192.0.2.0/24"},{"ipv6Prefix":"2001:db8::/32"}]}`))
	f.Add([]byte(`<pre><code>{"prefixes":[{"ip_prefix":"192.0.2.1"}]}</code></pre>`))
	f.Fuzz(func(t *testing.T, body []byte) {
		ranges, err := ParseFetched(body)
		if (err == nil) != (ranges.Len() > 0) {
			t.Fatalf("%d prefixes, error %v", ranges.Len(), err)
		}
		for _, private := range PrivateRanges {
			if ranges.Contains(private.Addr()) {
				t.Fatalf("the list holds %s", private)
			}
		}
		if message := fmt.Sprint(ranges.Skipped(), err); strings.ContainsAny(message, "\n\r\x1b") {
			t.Fatalf("control characters in %q", message)
		}
	})
}

func BenchmarkContains(b *testing.B) {
	ranges, err := ParseFetched(testenv.Vector(b, "address-lists/google-googlebot.json"))
	if err != nil {
		b.Fatal(err)
	}
	addr := netip.MustParseAddr("66.249.66.1")
	for b.Loop() {
		ranges.Contains(addr)
	}
}
