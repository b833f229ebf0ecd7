package fetch

import (
	"net/http/httptest"
	"net/netip"
	"net/url"
	"testing"
)

func TestStrangersURLGetsNoProxy(t *testing.T) {
	c := newClient(Options{AllowNetworks: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}})
	c.proxy = func(*url.URL) (*url.URL, error) { return url.Parse("http://127.0.0.1:1") }
	r := httptest.NewRequestWithContext(t.Context(), "GET", "https://127.0.0.1/", nil)
	for chosenBy, want := range map[chooser]bool{operator: true, redirect: true, stranger: false} {
		if proxy, err := c.proxyFor(r, chosenBy); err != nil || (proxy != nil) != want {
			t.Errorf("chooser %d: got the proxy %v and %v", chosenBy, proxy, err)
		}
	}
}
