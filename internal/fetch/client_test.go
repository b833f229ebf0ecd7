package fetch

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/pemcerts"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

func TestAddressCheck(t *testing.T) {
	allowing := addressCheck([]netip.Prefix{netip.MustParsePrefix("10.1.0.0/16"), netip.MustParsePrefix("fd00:1::/32")})
	passes := func(check dialCheck, host string) bool {
		addr, network := netip.MustParseAddr(host), "tcp6"
		if addr.Is4() {
			network = "tcp4"
		}
		return check(network, netip.AddrPortFrom(addr, 8443).String(), nil) == nil
	}
	for host := range strings.FieldsSeq(`0.0.0.0 127.0.0.1 127.9.9.9 10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 100.127.255.255
		224.0.0.1 255.255.255.255 :: ::1 fe80::1 fe80::1%eth0 fc00::1 fd00:2::1 ff02::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::ffff:169.254.169.254
		64:ff9b::a00:1 64:ff9b::7f00:1 64:ff9b::a9fe:a9fe 64:ff9b:1::102:304 2002:a00:1:: 2001::1`) {
		if passes(addressCheck(nil), host) || passes(allowing, host) {
			t.Errorf("%s passes", host)
		}
	}
	for host, public := range map[string]bool{
		"1.2.3.4": true, "100.128.0.1": true, "2a00::1": true, "10.1.2.3": false, "fd00:1::1": false,
		"64:ff9b::1.2.3.4": true, "64:ff9b::10.1.2.3": false,
	} {
		if passes(addressCheck(nil), host) != public || !passes(allowing, host) {
			t.Errorf("%s is misjudged", host)
		}
	}
}

func TestRedirects(t *testing.T) {
	// The path is the list of redirects: /a|b redirects to a with the path /b. The end tells the password.
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if next, rest, _ := strings.Cut(r.URL.Path[1:], "|"); next != "" {
			w.Header().Set("Location", strings.TrimPrefix(next, "relative")+"/"+rest)
			w.WriteHeader(http.StatusFound)
			return
		}
		_, password, _ := r.BasicAuth()
		_, _ = io.WriteString(w, "end"+password)
	})
	ca := testbot.NewCA()
	secure, plain := httptest.NewUnstartedServer(handler), httptest.NewServer(handler)
	defer plain.Close()
	secure.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Server("127.0.0.1", "localhost")}}
	secure.StartTLS()
	defer secure.Close()
	byName := func(url string) string { return strings.Replace(url, "127.0.0.1", "localhost", 1) }
	withPassword := strings.Replace(secure.URL, "//", "//user:pass@", 1)
	loopback := []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}

	for _, test := range []struct {
		name, source, redirects string
		allowed                 []netip.Prefix
		want                    string
	}{
		{"three", secure.URL, "relative|relative|" + secure.URL, nil, "end"},
		{"four", secure.URL, "relative|relative|relative|relative", nil, `redirects to "` + secure.URL + `/"; fix it`},
		{"to another private host", byName(secure.URL), secure.URL, nil, "allow_networks would permit it"},
		{"to an allowed network", byName(secure.URL), secure.URL, loopback, "end"},
		{"down to HTTP", secure.URL, plain.URL, loopback, "; fix it"},
		{"up to HTTPS", plain.URL, secure.URL, nil, "end"},
		{"HTTP on its own host", plain.URL, "relative", nil, "end"},
		{"HTTP to another host", byName(plain.URL), plain.URL, loopback, "; fix it"},
		{"a password stays on its host", withPassword, "relative", nil, "endpass"},
		{"a password goes no further", byName(withPassword), secure.URL, loopback, "end"},
	} {
		kind := textKind()
		kind.AllowHTTP, kind.Redirects, kind.RedirectFix = true, 3, "fix it"
		f := NewFetcher(Options{Roots: ca.Pool, AllowNetworks: test.allowed})
		status := testbot.Must(Open(f, kind, test.source+"/"+test.redirects, 0)).Get(t.Context())
		got := fmt.Sprint(status.Err)
		if status.Usable {
			got = *status.Value
		}
		if !strings.HasSuffix(got, test.want) {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
}

func TestRedirectBehindAProxy(t *testing.T) {
	ca := testbot.NewCA()
	host := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if target := r.URL.Query().Get("to"); target != "" {
			http.Redirect(w, r, target, http.StatusFound)
		}
	}))
	host.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Server("127.0.0.1", "localhost")}}
	host.StartTLS()
	defer host.Close()
	var tunnels atomic.Int32
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		tunnels.Add(1)
		server := testbot.Must(new(net.Dialer).DialContext(t.Context(), "tcp", host.Listener.Addr().String()))
		client, _, _ := http.NewResponseController(w).Hijack()
		defer client.Close()
		defer server.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(server, client) }()
		_, _ = io.Copy(client, server)
	}))
	defer proxy.Close()

	byName := strings.Replace(host.URL, "127.0.0.1", "localhost", 1)
	loopback := []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}
	for _, test := range []struct {
		source, target string
		allowed        []netip.Prefix
		want           string
		tunnels        int32
	}{
		{byName, host.URL, loopback, "<nil>", 2},
		{host.URL, byName, loopback, "<nil>", 2},
		{byName, host.URL, nil, "allow_networks would permit it", 1},
		{host.URL, byName, nil, "allow_networks would permit it", 1},
	} {
		kind := textKind()
		kind.Redirects = 1
		f := NewFetcher(Options{Roots: ca.Pool, AllowNetworks: test.allowed})
		f.proxy = func(*url.URL) (*url.URL, error) { return url.Parse(proxy.URL) }
		tunnels.Store(0)
		err := testbot.Must(Open(f, kind, test.source+"/?to="+test.target, 0)).Refresh(t.Context())
		if !strings.HasSuffix(fmt.Sprint(err), test.want) || tunnels.Load() != test.tunnels {
			t.Errorf("to %s, allowing %v: got %v after %d tunnels", test.target, test.allowed, err, tunnels.Load())
		}
	}
}

func TestReplacedCAFileAppliesToTheNextFetch(t *testing.T) {
	ca, path := testbot.NewCA(), filepath.Join(t.TempDir(), "ca.pem")
	host := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	host.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Server("127.0.0.1")}}
	host.StartTLS()
	defer host.Close()

	for _, parse := range []func([]byte) (*x509.CertPool, error){pemcerts.Parse, pemcerts.ParseWithSystem} {
		var roots *Document[x509.CertPool]
		f := NewFetcher(Options{Roots: func() *x509.CertPool { return roots.Status().Value }})
		write(t, path, string(ca.PEM()))
		roots = testbot.Must(Open(f, &Kind[x509.CertPool]{Limit: pemcerts.MaxBytes, Parse: parse}, path, Forever))
		page := testbot.Must(Open(f, textKind(), host.URL, 0))
		if err := page.Refresh(t.Context()); err != nil {
			t.Errorf("with the host's CA: %v", err)
		}
		write(t, path, string(testbot.NewCA().PEM()))
		if err := roots.Refresh(t.Context()); err != nil {
			t.Fatal(err)
		}
		if err := page.Refresh(t.Context()); !strings.Contains(fmt.Sprint(err), "certificate") {
			t.Errorf("with another CA: %v", err)
		}
	}
}
