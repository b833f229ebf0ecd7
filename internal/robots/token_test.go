package robots

import "testing"

func TestPhonesNameIsNoToken(t *testing.T) {
	f := parse(t, "User-agent: Titan\nUser-agent: Zeus\nDisallow: /\n")
	for header, named := range map[string]bool{
		"Mozilla/5.0 (Linux; Android 10; Titan) AppleWebKit/537.36 Chrome/120.0 Mobile Safari/537.36":    false,
		"Mozilla/5.0 (Linux; Android 11; Acme Zeus 10 Build/RP1A; wv) App 1.0 Android (30/11; Zeus; en)": false,
		"Dalvik/2.1.0 (Linux; U; Android 9; Titan Build/PPR1":                                            false,
		"Titan/1.0": true,
		"Mozilla/5.0 (Linux; Android 10; Titan) Chrome/120.0 Zeus/2.0":          true,
		"Mozilla/5.0 (Linux; Android 10; K) Chrome/120.0 (compatible; Titan/2)": true,
		"Mozilla/5.0 (Linux; Android 10; compatible; Titan/2)":                  true,
	} {
		if got := f.PolicyOfSender(header) != nil; got != named {
			t.Errorf("%q: got %v", header, got)
		}
	}
}

func TestVersionAfterASpaceIsIgnored(t *testing.T) {
	for token, want := range map[string]string{
		"Googlebot 2.1": "googlebot", "Googlebot  2 (Google)": "googlebot", "Kangaroo Bot 1.0": "kangaroo bot", "Crawl4": "crawl4", "360": "360", "Foo v2": "foo v2",
	} {
		if got := Key(token); got != want {
			t.Errorf("%q has the key %q, want %q", token, got, want)
		}
	}
}
