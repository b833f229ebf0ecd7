package useragent

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const chrome = "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/141.0.0.0 Safari/537.36"

var someTokens = []string{
	"Googlebot", "Googlebot-Image", "FeedFetcher-Google", "TelegramBot", "Twitterbot", "facebookexternalhit", "bingbot", "adidxbot",
	"DuckDuckBot", "Applebot", "Yeti/", "Pingdom.com_bot*", "Yahoo! Slurp", "Slurp", "Sogou web spider", "MJ12bot", "Pinterest/0.2", "bot",
}

func indexOf(tokens []string) *Index[string] {
	named := map[string]string{}
	for _, token := range tokens {
		named[token] = token
	}
	return NewIndex(named)
}

func TestClaims(t *testing.T) {
	index := indexOf(someTokens)
	for header, want := range map[string][]string{
		"":                              nil,
		chrome:                          nil,
		"bot":                           {"bot"},
		"GOOGLEBOT":                     {"Googlebot"},
		"Googlebot-Image/1.0":           {"Googlebot-Image"},
		"Googlebot-Imagery/1.0":         nil,
		"NotGooglebot/1.0":              nil,
		"x (compatible;Googlebot;)":     {"Googlebot"},
		"x (Googlebot)":                 {"Googlebot"},
		"x (googlebot@example.com)":     nil,
		"x (+http://a.test/Googlebot)":  nil,
		"TelegramBot (like TwitterBot)": {"TelegramBot"},
		"x (LIKE  Googlebot)":           nil,
		"Lookalike Googlebot":           {"Googlebot"},
		"Feedly/1.0 (+http://www.feedly.com/fetcher.html; like FeedFetcher-Google)": nil,
		"facebookexternalhit/1.1 Facebot Twitterbot/1.0":                            {"facebookexternalhit", "Twitterbot"},
		"adidxbot/2.0 (+http://www.bing.com/bingbot.htm)":                           {"adidxbot"},
		"Mozilla/5.0 (Linux; Android 6.0; CUBOT_NOTE_S Build/MRA58K)":               nil,
		"Mobile Safari/537.36 DuckDuckGo/5":                                         nil,
		"x (compatible; Yeti/1.1)":                                                  {"Yeti/"},
		"x (Linux; Android 9; Yeti Build/1)":                                        nil,
		"Pingdom.com_bot_version_1.4_(http://www.pingdom.com/)":                     {"Pingdom.com_bot*"},
		"x (compatible; Yahoo! Slurp; http://help.yahoo.com)":                       {"Yahoo! Slurp"},
		"Sogou web spider/4.0(+http://www.sogou.com/)":                              {"Sogou web spider"},
		"Pinterest/0.2 (+https://www.pinterest.com/bot.html)":                       {"Pinterest/0.2"},
		"Pinterest/0.21 [Pinterest/iOS]":                                            nil,
		"Duc\u212aDuckBot":                                                          nil,
	} {
		if got := slices.Collect(index.All(header)); !slices.Equal(got, want) {
			t.Errorf("%q claims %q, want %q", header, got, want)
		}
		checkAgainstNaive(t, someTokens, header)
	}
}

func TestNilIndexFindsNothing(t *testing.T) {
	var index *Index[int]
	if _, ok := index.Find("Googlebot"); ok || len(slices.Collect(index.All("Googlebot"))) > 0 {
		t.Error("a nil index found a token")
	}
}

func TestIndexLeavesOutBadAndClashingTokens(t *testing.T) {
	index := indexOf([]string{"", "*", "NT", "a;b", strings.Repeat("a", 65), "Yeti", "yeti/"})
	if got := slices.Collect(index.All("NT a;b yeti/1 " + strings.Repeat("a", 65))); !slices.Equal(got, []string{"Yeti"}) {
		t.Errorf("found %q", got)
	}
}

func TestCheckToken(t *testing.T) {
	for _, token := range append(someTokens, "__usage_ai-training", strings.Repeat("a", 64)+"*") {
		if err := CheckToken(token); err != nil {
			t.Error(err)
		}
	}
	for token, want := range map[string]string{
		"": "3 to 64", "*": "3 to 64", "ab/": "3 to 64", chrome: "3 to 64",
		"Bot (x)": "hold '('", "Go*bot": "hold '*'", "Böt": "hold 'ö'", "bot\n": `hold '\n'`,
		" bot": "start with ' '", "bot ": "stray ' '", "bot//": "stray '/'",
	} {
		if err := CheckToken(token); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", token, err, want)
		}
	}
}

func TestIsBrowserToken(t *testing.T) {
	for _, token := range []string{"Mozilla", "chrome/", "Code", "Cursor", "Spider", "Mozilla/5.0", "Windows NT", "Mobile Safari", "Moz*"} {
		if !IsBrowserToken(token) {
			t.Errorf("%s is not a browser's token", token)
		}
	}
	for _, token := range append(someTokens, "Mozilla-Tabstack", "Claude-Code", "Google Favicon") {
		if IsBrowserToken(token) {
			t.Errorf("%s is a browser's token", token)
		}
	}
}

var afterLike = regexp.MustCompile(`(^|[/ ;(),+])like +$`)

// naive states the rules without regard for speed.
func naive(tokens []string, header string) (found []string) {
	lower := []byte(header)
	for i, c := range lower {
		if c < 0x80 {
			lower[i] = strings.ToLower(string(c))[0]
		}
	}
	header = string(lower)
	for start := 0; start < len(header); start++ {
		if start > 0 && !strings.ContainsAny(header[start-1:start], " ;(") {
			continue
		}
		best := ""
		for _, token := range tokens {
			rest, fits := strings.CutPrefix(header[start:], Key(token))
			switch token[len(token)-1] {
			case '*':
			case '/':
				fits = fits && strings.HasPrefix(rest, "/")
			default:
				fits = fits && (rest == "" || strings.ContainsAny(rest[:1], "/ ;(),+"))
			}
			if fits && len(Key(token)) > len(Key(best)) {
				best = token
			}
		}
		if best != "" && !afterLike.MatchString(header[:start]) {
			found = append(found, best)
			start += len(Key(best)) - 1
		}
	}
	return found
}

func checkAgainstNaive(t rapid.TB, tokens []string, header string) {
	t.Helper()
	index, want := indexOf(tokens), naive(tokens, header)
	if got := slices.Collect(index.All(header)); !slices.Equal(got, want) {
		t.Fatalf("All(%q) = %q, want %q", header, got, want)
	}
	if got, ok := index.Find(header); ok != (len(want) > 0) || ok && got != want[0] {
		t.Fatalf("Find(%q) = %q, want the first of %q", header, got, want)
	}
}

func TestIndexAgreesWithNaiveMatcher(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tokens := rapid.SliceOfNDistinct(rapid.StringMatching(`[abA][ab .!/-]{1,4}[abB][/*]?`), 1, 20, Key).Draw(t, "tokens")
		pieces := []string{" ", " ", ";", "(", ")", "/", "!", ":", "like ", "a", "B", "\xa0", "\xbb", "\x00"}
		for _, token := range tokens {
			pieces = append(pieces, Bare(token), " "+strings.ToUpper(Bare(token)))
		}
		checkAgainstNaive(t, tokens, strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 30).Draw(t, "header"), ""))
	})
}

func FuzzFind(f *testing.F) {
	f.Add(chrome)
	f.Add("TelegramBot (like TwitterBot);Yeti/1 Yahoo! Slurp")
	f.Fuzz(func(t *testing.T, header string) { checkAgainstNaive(t, someTokens, header) })
}

func TestFindDoesNotAllocate(t *testing.T) {
	index := indexOf(someTokens)
	if n := testing.AllocsPerRun(10, func() { index.Find(chrome + " like bingbot Googlebot/2.1") }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

// BenchmarkHostileHeader shows that the time for each byte does not grow with the header or the index.
func BenchmarkHostileHeader(b *testing.B) {
	tokens := slices.Clone(someTokens)
	for i := range 5000 {
		tokens = append(tokens, fmt.Sprint("Goo", i))
	}
	index := indexOf(tokens)
	for _, piece := range []string{" ", "Goo ", "like Googlebot "} {
		for _, size := range []int{1 << 10, 16 << 10} {
			b.Run(fmt.Sprintf("%q/%d", piece, size), func(b *testing.B) {
				header := strings.Repeat(piece, size/len(piece))
				b.SetBytes(int64(len(header)))
				for b.Loop() {
					index.Find(header)
				}
			})
		}
	}
}
