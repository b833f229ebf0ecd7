package address

import (
	"strings"
	"testing"
)

func TestNormalSuffix(t *testing.T) {
	for text, want := range map[string]string{
		"googlebot.com": "googlebot.com", ".GoogleBot.com.": "googlebot.com", "*.search.msn.com": "search.msn.com",
		"bot.co.uk": "bot.co.uk", "crawler.test": "crawler.test", "bücher.example": "xn--bcher-kva.example",
	} {
		if got, err := NormalSuffix(text); got != want {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
	for want, texts := range map[string][]string{
		"anyone can have": {"com", ".COM", "*.co.uk", "github.io", "googleusercontent.com", "compute-1.amazonaws.com"},
		"not a domain":    {"", ".", "*", "a..com", "crawl-*.googlebot.com", "https://googlebot.com", "a b.com", "192.0.2.1", strings.Repeat("a", 64) + ".com"},
	} {
		for _, text := range texts {
			if _, err := NormalSuffix(text); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%q: got %v, want %q", text, err, want)
			}
		}
	}
}

func FuzzNormalSuffix(f *testing.F) {
	f.Add("*.GoogleBot.com.")
	f.Add("googlebot.com。")
	f.Add("\x84.com")
	f.Fuzz(func(t *testing.T, text string) {
		suffix, err := NormalSuffix(text)
		if err != nil {
			return
		}
		if again, err := NormalSuffix(suffix); again != suffix {
			t.Fatalf("%q became %q, then %q (%v)", text, suffix, again, err)
		}
		if suffixes := []string{suffix}; !under("a."+suffix+".", suffixes) || under("a"+suffix+".", suffixes) {
			t.Fatalf("%q does not end at a label", suffix)
		}
	})
}
