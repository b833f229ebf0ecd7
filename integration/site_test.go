package integration

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// proxyProtocol lets a test on loopback choose the peer address that Caddy sees.
const proxyProtocol = `servers {
	listener_wrappers {
		proxy_protocol {
			allow 127.0.0.1/32
		}
		tls
	}
	trusted_proxies static 192.0.2.1
}`

const trustedProxy, remotePeer = "192.0.2.1", "198.51.100.1"

// from returns a client that reaches a server with proxyProtocol as if from peer.
func (r *rig) from(peer string) *http.Client {
	return r.withPreface("PROXY TCP4 " + peer + " 127.0.0.1 1234 80\r\n")
}

// withPreface returns a client that starts each connection with these bytes.
func (r *rig) withPreface(preface string) *http.Client {
	transport := &http.Transport{}
	client := r.newClient(transport)
	dial := transport.DialContext
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err == nil {
			_, err = fmt.Fprint(conn, preface)
		}
		return conn, err
	}
	return client
}

// sentTo changes where a signed request goes, and adds header pairs.
func sentTo(req *http.Request, url string, header ...string) *http.Request {
	moved := get(url, header...)
	maps.Copy(moved.Header, req.Header)
	return moved
}

func TestAuthorityAndTransport(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.global = proxyProtocol
	const xfh, xfp, xff = "X-Forwarded-Host", "X-Forwarded-Proto", "X-Forwarded-For"
	for _, test := range []struct {
		name, address, options, peer, signedFor, sentTo string
		header                                          []string
		want                                            string
	}{
		{"another site's signature on a catch-all", "http://", "", trustedProxy, "http://other.test/", "", nil, "unknown_authority"},
		{"also from loopback", "http://", "", "127.0.0.1", "http://other.test/", "", nil, "unknown_authority"},
		{"also with allow_http", "http://", "allow_http", remotePeer, "http://other.test/", "", nil, "unknown_authority"},
		{"named by authority", "http://", "authority x.test A.Test", trustedProxy, "http://a.test/", "", nil, "verified"},
		{"wildcard authority", "http://", "authority *.a.test", trustedProxy, "http://x.a.test/", "", nil, "verified"},
		{"beyond the wildcard", "http://", "authority *.a.test", trustedProxy, "http://x.y.a.test/", "", nil, "unknown_authority"},
		{"any authority", "http://", "authority *", trustedProxy, "http://other.test/", "", nil, "verified"},
		{"site address", "http://a.test", "", trustedProxy, "http://a.test/", "", nil, "verified"},
		{"wildcard site address", "http://*.a.test", "", trustedProxy, "http://x.a.test/", "", nil, "verified"},

		{"localhost from loopback", "http://", "", "127.0.0.1", "http://localhost/", "", nil, "verified"},
		{"a loopback address", "http://", "", "127.0.0.1", "http://[::1]/", "", nil, "verified"},
		{"localhost through a local proxy", "http://", "", "127.0.0.1", "http://localhost/", "", []string{xff, remotePeer}, "unknown_authority"},
		{"localhost from elsewhere", "http://", "", trustedProxy, "http://localhost/", "", nil, "unknown_authority"},
		{"localhost in a container", "http://", "allow_http", remotePeer, "http://localhost/", "", nil, "verified"},

		{"plain HTTP", "http://a.test", "", remotePeer, "http://a.test/", "", nil, "insecure_transport"},
		{"plain HTTP claiming HTTPS", "http://a.test", "", remotePeer, "https://a.test/", "http://a.test/", []string{xfp, "https"}, "insecure_transport"},
		{"plain HTTP allowed", "http://a.test", "allow_http", remotePeer, "http://a.test/", "", nil, "verified"},
		{"scheme from a trusted proxy", "http://a.test", "", trustedProxy, "https://a.test/", "http://a.test/", []string{xfp, "https"}, "verified"},
		{"scheme from anyone else", "http://a.test", "", "127.0.0.1", "https://a.test/", "http://a.test/", []string{xfp, "https"}, "bad_signature"},

		{"forwarded host", "http://", "authority a.test", trustedProxy, "http://a.test/", "http://inner/", []string{xfh, "a.test"}, "verified"},
		{"forwarded by anyone else", "http://", "authority a.test", "127.0.0.1", "http://a.test/", "http://inner/", []string{xfh, "a.test"}, "unknown_authority"},
		{"forwarded host with a path", "http://", "authority *.a.test", trustedProxy, "http://intranet/x.a.test/", "http://inner/", []string{xfh, "intranet/x.a.test"}, "unknown_authority"},
		{"forwarded host not named", "http://a.test", "authority *", trustedProxy, "http://other.test/", "http://a.test/", []string{xfh, "other.test"}, "bad_signature"},
	} {
		r.load("%s {\nweb_bot_auth {\nagent bot %s\n%s\n}\nimport verdict\n}", test.address, bot.URL, test.options)
		req := bot.Signature().Cover("@target-uri").Apply(get(test.signedFor))
		got := r.doWith(r.from(test.peer), sentTo(req, cmp.Or(test.sentTo, test.signedFor), test.header...))
		equal(t, test.name, r.decode(got).outcome(), test.want)
	}
}

func TestConfigMistakesWarnOnce(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.global = proxyProtocol
	r.load("http:// {\nweb_bot_auth {\nagent bot %s\n}\nimport verdict\n}", bot.URL)
	for range 3 {
		r.doWith(r.from(remotePeer), bot.Signature().Apply(get("http://a.test/")))
		r.doWith(r.from(trustedProxy), bot.Signature().Apply(get("http://a.test/")))
	}
	equal(t, "warnings that name allow_http", r.logCount("or set allow_http"), 1)
	equal(t, "warnings that name authority", r.logCount("in the authority option"), 1)
}

func TestCertificateMakesAHostOurs(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.load("https:// {\nimport tls\nweb_bot_auth {\nagent bot %s\n}\nimport verdict\n}\nhttp:// {\nweb_bot_auth {\nagent bot %[1]s\n}\nimport verdict\n}", bot.URL)
	r.expect("verified", bot.Signature().Apply(home()))
	r.expect("unknown_authority", bot.Signature().Apply(get("http://a.test/")))

	transport := &http.Transport{}
	r.client = r.newClient(transport)
	transport.TLSClientConfig = &tls.Config{RootCAs: ca.Pool(), ServerName: "a.test"}
	r.expect("unknown_authority", bot.Signature().Apply(get("https://other.test/")))
}

// serveOnSocket is like serve, for http://a.test on a Unix socket, and points the rig's client there.
func (r *rig) serveOnSocket(options string) {
	dir := testbot.Must(os.MkdirTemp("", "s")) // short, as a socket's path must be
	r.t.Cleanup(func() { os.RemoveAll(dir) })
	socket := filepath.Join(dir, "s")
	r.load("http://a.test {\nbind unix/%s\nweb_bot_auth {\n%s\n}\nimport verdict\n}", socket, options)
	r.client = &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}}
}

func TestUnixSocketIsSecure(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.serveOnSocket("agent bot " + bot.URL)
	signed := bot.Signature().Apply(get("http://a.test/"))
	r.expect("verified", signed)
	r.expect("replayed", signed) // The peer has no address, so it gets no grace.
}

// trustLocalCA makes the rig's client trust the certificates that its Caddy issues.
func (r *rig) trustLocalCA() *tls.Config {
	transport := &http.Transport{}
	r.client = r.newClient(transport)
	transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(readText(filepath.Join(r.dir, "storage", "pki", "authorities", "local", "root.crt"))))
	return transport.TLSClientConfig
}

func TestCertificateThatAnyoneCanOrderProvesNoHost(t *testing.T) {
	for name, directive := range map[string]string{
		"tls internal":       "tls internal {\non_demand\n}",
		"an internal issuer": "tls {\nissuer internal\non_demand\n}",
	} {
		t.Run(name, func(t *testing.T) {
			r, bot := newRig(t), newBot(t)
			r.spawn(fmt.Sprintf("https:// {\n%s\nweb_bot_auth {\nagent bot %s\nauthority a.test\n}\nimport verdict\n}", directive, bot.URL))
			config := r.trustLocalCA()
			r.expect("verified", bot.Signature().Apply(home()))
			r.expect("unknown_authority", bot.Signature().Apply(get("https://other.test/")))

			// The certificate for other.test now exists, and proves no more on a connection for the site's own name.
			r.client.CloseIdleConnections()
			config.ServerName = "a.test"
			r.expect("unknown_authority", bot.Signature().Apply(get("https://other.test/")))
		})
	}
}
