package verifier_test

import (
	"net/http"
	"net/netip"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// The real crawler comes from 203.0.113.5. Whatever stands between it and the site, it is no impostor.
func TestCrawlerBehindUnlistedProxiesIsNotAccused(t *testing.T) {
	v := newVerifier(t, verifier.Config{
		Bots:           []verifier.Bot{{Name: "crawler", UserAgents: []string{"Crawler"}, Addresses: []string{"203.0.113.5"}}},
		TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
	})
	for _, test := range []struct {
		name, peer string
		forwarded  []string
		want       string
	}{
		{"one CDN", "198.51.100.1", []string{"203.0.113.5"}, "unknown_client"},
		{"a balancer that appends its own address", "198.51.100.1", []string{"203.0.113.5,198.51.100.2"}, "unknown_client"},
		{"a CDN with a shield", "10.0.0.1", []string{"203.0.113.5:4711, 198.51.100.3", "198.51.100.2, 198.51.100.1"}, "unknown_client"},
		{"a proxy that names itself unreadably", "198.51.100.1", []string{"203.0.113.5, unknown"}, "unknown_client"},
		{"a fake behind two proxies", "198.51.100.1", []string{"192.0.2.9, 198.51.100.2"}, "impostor"},

		{"a CDN's stand-in for an IPv6 client", "10.0.0.1", []string{"253.1.2.3"}, "unknown_client"},
		{"a proxy that hides its clients", "10.0.0.1", []string{"0.0.0.0"}, "unknown_client"},
		{"an IPv4 client of an IPv6-only host", "[64:ff9b::203.0.113.5]", nil, "unknown_client"},
	} {
		r := newRequest(http.MethodGet, "User-Agent", "Crawler/1.0")
		r.RemoteAddr, r.Header["X-Forwarded-For"] = test.peer+":1", test.forwarded
		if got := summary(v.Verify(r)); got != test.want {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
}
