package integration

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	utls "github.com/refraction-networking/utls"
	"github.com/smallstep/certificates/acme"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

func TestMTLSAsksOnlyFlaggedClients(t *testing.T) {
	r := mtlsRig(t)
	r.serve(mtlsTrust)
	mtlsBot(mtlsCertificate("bot.test")).onEveryProtocol(t, func(t *testing.T, peer mtlsPeer) {
		for name, test := range map[string]struct {
			flags []byte
			asked int32
			want  string
		}{
			"the flag":      {mtlsFlag, 1, "verified"},
			"no extension":  {nil, 0, "unsigned"},
			"flag 0":        {[]byte{1, 1}, 0, "unsigned"},
			"flag 81":       {append(slices.Clone(mtlsFlag[:11]), 2), 0, "unsigned"},
			"invalid flags": {mtlsFlag[:5], 0, "unsigned"},
		} {
			peer.flags = test.flags
			c := peer.client(t, r)
			c.expect(test.want, home())
			equal(t, "certificate requests with "+name, c.asked.Load(), test.asked)
		}
	})
}

func TestMTLSOrdinaryPrograms(t *testing.T) {
	r := mtlsRig(t)
	r.load("https://a.test {\nimport tls\nweb_bot_auth {\n%s}\nrespond \"page {http.request.proto} {http.webbotauth.status}\"\n}", mtlsTrust)
	url := fmt.Sprintf("https://a.test:%d/", r.https)
	run := func(t *testing.T, program string, args ...string) string {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		var stderr bytes.Buffer
		cmd := exec.CommandContext(ctx, testenv.Program(t, program), append(args, url)...)
		cmd.Stderr, cmd.WaitDelay = &stderr, 10*time.Second
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%v\n%s", err, &stderr)
		}
		return string(out)
	}

	t.Run("curl", func(t *testing.T) {
		certificate := r.write("client.pem", testbot.Bundle(mtlsCertificate("bot.test"))) // verified, if it were asked for
		for _, version := range []string{"1.2", "1.3"} {
			for option, proto := range map[string]string{"--http1.1": "HTTP/1.1", "--http2": "HTTP/2.0"} {
				equal(t, "TLS "+version, run(t, "curl", "-q", "-sS", "--noproxy", "*", "--connect-to", "::127.0.0.1:", "--cacert", r.dir+"/ca.pem",
					"--cert", certificate, "--tlsv"+version, "--tls-max", version, option), "page "+proto+" unsigned")
			}
		}
	})
	t.Run("chromium", func(t *testing.T) {
		args := []string{
			"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
			"--disable-component-update", "--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP a.test 127.0.0.1, MAP * ~NOTFOUND",
			"--ignore-certificate-errors", "--user-data-dir=" + t.TempDir(), "--dump-dom",
		}
		if os.Geteuid() == 0 {
			args = append(args, "--no-sandbox")
		}
		contains(t, run(t, "chromium", args...), "page HTTP/2.0 unsigned")
	})
}

// mtlsPrivateSite requires a certificate from the rig's CA.
func mtlsPrivateSite(host string) string {
	return "https://" + host + " {\ntls DIR/site.pem DIR/site.pem {\nclient_auth {\ntrust_pool file DIR/ca.pem\n}\n}\nrespond private\n}\n"
}

func TestMTLSRequiredCertificatesStayRequired(t *testing.T) {
	r := mtlsRig(t)
	r.load("%s", verdictSite(mtlsTrust)+mtlsPrivateSite("b.test"))
	good := mtlsCertificate("bot.test")
	mtlsBot(good).onEveryProtocol(t, func(t *testing.T, peer mtlsPeer) {
		peer.client(t, r).expect("verified", home())
		fronted := home()
		fronted.Host = "b.test"
		equal(t, "private site through the public one's handshake", peer.client(t, r).do(fronted).status, http.StatusMisdirectedRequest)

		for _, peer.flags = range [][]byte{mtlsFlag, nil} {
			peer.certificate = good
			equal(t, "with a certificate", peer.client(t, r).do(get("https://b.test/")).body, "private")
			for _, peer.certificate = range []tls.Certificate{{}, mtlsSelfSigned()} {
				peer.client(t, r).expectRefusal(get("https://b.test/"))
			}
		}
	})
}

// loadMTLSPolicies loads one JSON server that answers with the name in the client's certificate.
func (r *rig) loadMTLSPolicies(wrappers, policies string) error {
	return r.loadJSON(fmt.Appendf(nil, `{
		"admin": {"disabled": true, "config": {"persist": false}},
		"logging": {"logs": {"default": {"writer": {"output": "discard"}}}},
		"storage": {"module": "file_system", "root": %q},
		"apps": {
			"tls": {"certificates": {"load_files": [{"certificate": %[2]q, "key": %[2]q}]}},
			"http": {"servers": {"s": {
				"listen": ["127.0.0.1:%d"], "automatic_https": {"disable": true},
				"listener_wrappers": [%s], "tls_connection_policies": [%s],
				"routes": [{"handle": [{"handler": "static_response", "body": "{http.request.tls.client.san.dns_names.0}"}]}]
			}}}
		}
	}`, r.dir+"/storage", r.dir+"/site.pem", r.https, wrappers, policies))
}

func TestMTLSKeepsTheOrderOfPolicies(t *testing.T) {
	// Past 30 policies Caddy has an index by exact name. The twins must not make it skip a wildcard.
	policies := `{"match": {"sni": ["example.com"]}, "drop": true},
		{"match": {"sni": ["b.test"]}, "client_authentication": {}},
		{"match": {"sni": ["*.test"]}, "client_authentication": {"mode": "require"}},` +
		strings.Repeat(`{"match": {"sni": ["a.test"]}},`, 20) + `{}`
	r := newRig(t)
	if err := r.loadMTLSPolicies(`{"wrapper": "request_mtls"}, {"wrapper": "tls"}`, policies); err != nil {
		t.Fatal(err)
	}
	bot := mtlsBot(mtlsCertificate("bot.test")).client(t, r)
	bot.expectRefusal(get("https://example.com/"))
	for _, host := range []string{"a.test", "b.test", "localhost"} {
		equal(t, host, bot.do(get("https://"+host)).body, "bot.test")
	}
	mtlsBot(tls.Certificate{}).client(t, r).expectRefusal(home())
	mtlsPeer{}.client(t, r).expectRefusal(home())
}

func TestMTLSTwinsKeepTheirSettings(t *testing.T) {
	r := mtlsRig(t)
	own := ca.Server("a.test")
	r.write("own.pem", testbot.Bundle(own))
	r.load(`https://a.test {
		tls DIR/own.pem DIR/own.pem {
			protocols tls1.3
			alpn http/1.1
		}
	}
	https://b.test {
		import tls
	}`)
	handshake := func(host string, peer mtlsPeer) (utls.ConnectionState, error) {
		conn, err := (&mtlsClient{rig: r, t: t}).dial(t.Context(), peer, host+":443")
		if err != nil {
			return utls.ConnectionState{}, err
		}
		defer conn.Close()
		return conn.(*utls.UConn).ConnectionState(), nil
	}
	mtlsBot(tls.Certificate{}).onEveryProtocol(t, func(t *testing.T, peer mtlsPeer) {
		state, err := handshake("a.test", peer)
		equal(t, "a.test accepts", err == nil, !peer.tls12 && !peer.h2)
		if err == nil {
			equal(t, "a.test has its own certificate", state.PeerCertificates[0].Equal(own.Leaf), true)
		}
		_, err = handshake("b.test", peer)
		equal(t, "b.test's error", err, nil)
	})
}

func TestMTLSWithoutHTTP2(t *testing.T) {
	r := mtlsRig(t)
	r.global = strings.Replace(r.global, "{", "{\nprotocols h1", 1)
	r.serve(mtlsTrust)
	peer := mtlsBot(mtlsCertificate("bot.test"))
	peer.client(t, r).expect("verified", home())
	peer.h2 = true
	peer.client(t, r).expectRefusal(home())
}

// The wrapper relies on where Caddy provisions it: after it has added the policy of automatic HTTPS
// and decided on strict SNI, and before it provisions the policies.
func TestMTLSProvisioningOrder(t *testing.T) {
	r := mtlsRig(t)
	r.load("https://a.test, https://b.test {\nweb_bot_auth {\n%s}\nimport verdict\n}\n", mtlsTrust)
	if config := testbot.Must(adapt(r.caddyfile("https://a.test {\n}"))); bytes.Contains(config, []byte("tls_connection_policies")) {
		t.Fatal("the policy no longer comes from automatic HTTPS")
	}
	r.awaitMTLSCertificate("a.test")

	peer := mtlsBot(mtlsCertificate("bot.test"))
	peer.anyServer = true
	coalesced := home()
	coalesced.Host = "b.test"
	peer.client(t, r).expect("verified", coalesced)
}

// awaitMTLSCertificate waits until Caddy has obtained a certificate for host.
func (r *rig) awaitMTLSCertificate(host string) {
	r.t.Helper()
	eventually(r.t, host+" has a certificate", func() bool {
		conn, err := (&mtlsClient{rig: r, t: r.t}).dial(r.t.Context(), mtlsPeer{anyServer: true}, host+":443")
		return err == nil && conn.Close() == nil
	})
}

func TestMTLSIssuanceByTLSALPN(t *testing.T) {
	r := mtlsRig(t)
	acme.InsecurePortTLSALPN01 = r.https // where Caddy's own ACME server sends the challenge
	r.write("acme.pem", testbot.Bundle(ca.Server("127.0.0.1")))
	r.load(`https://127.0.0.1 {
		tls DIR/acme.pem DIR/acme.pem
		acme_server {
			challenges tls-alpn-01
		}
	}
	https://localhost {
		tls {
			issuer acme https://127.0.0.1:%d/acme/local/directory {
				trusted_roots DIR/ca.pem
				disable_http_challenge
			}
		}
		web_bot_auth {
			%s
		}
		import verdict
	}`, r.https, mtlsTrust)
	r.awaitMTLSCertificate("localhost")
	contains(t, r.log(), "served key authentication certificate", "certificate obtained successfully")

	peer := mtlsBot(mtlsCertificate("bot.test"))
	peer.anyServer = true
	peer.client(t, r).expect("verified", get("https://localhost/"))
}

func TestMTLSConfigErrors(t *testing.T) {
	r := newRig(t)
	for wrappers, want := range map[string]string{
		"request_mtls":                    "add tls after it",
		"proxy_protocol request_mtls":     "add tls after it",
		"tls request_mtls":                "request_mtls comes after tls",
		"proxy_protocol tls request_mtls": "request_mtls comes after tls",
		"request_mtls proxy_protocol tls": "move proxy_protocol ahead of it",
		"request_mtls http_redirect tls":  "move http_redirect ahead of it",
		"request_mtls tls request_mtls":   "listed twice",
	} {
		r.global = mtlsWrappers(strings.ReplaceAll(wrappers, " ", "\n"))
		contains(t, fmt.Sprint(r.tryLoad(verdictSite(mtlsTrust))), want)
		asJSON := `{"wrapper": "` + strings.ReplaceAll(wrappers, " ", `"}, {"wrapper": "`) + `"}`
		contains(t, fmt.Sprint(r.loadMTLSPolicies(asJSON, "{}")), want)
	}
	for _, wrapper := range []string{"request_mtls on", "request_mtls {\nca_file ca.pem\n}"} {
		r.global = mtlsWrappers(wrapper + "\ntls")
		contains(t, fmt.Sprint(r.tryLoad(verdictSite(mtlsTrust))), "takes no arguments or options", "Caddyfile:")
	}
	outsideAServer := testbot.Must(caddy.GetModule("caddy.listeners.request_mtls")).New().(caddy.Provisioner)
	contains(t, fmt.Sprint(outsideAServer.Provision(caddy.Context{Context: t.Context()})), "HTTP server")
}

func TestMTLSAmongOtherWrappers(t *testing.T) {
	r := newRig(t)
	r.global = mtlsWrappers("proxy_protocol {\nallow 127.0.0.1/32\n}\nhttp_redirect\nrequest_mtls\ntls")
	r.load("https://a.test {\nimport tls\nweb_bot_auth {\n%s}\nrespond \"{remote_host} {http.webbotauth.name}\"\n}", mtlsTrust)
	mtlsBot(mtlsCertificate("bot.test")).onEveryProtocol(t, func(t *testing.T, peer mtlsPeer) {
		peer.wrap = mtlsRewrite(func(hello []byte) []byte {
			return append([]byte("PROXY TCP4 192.0.2.1 192.0.2.2 1234 443\r\n"), hello...)
		})
		equal(t, "body", peer.client(t, r).do(home()).body, "192.0.2.1 crawler")
	})
	equal(t, "plain HTTP on the TLS port", r.do(get("http://a.test:443/")).status, http.StatusPermanentRedirect)

	r.global = mtlsWrappers("request_mtls\ntls\nproxy_protocol")
	r.serve(mtlsTrust)
	c := mtlsBot(mtlsCertificate("bot.test")).client(t, r)
	equal(t, "status with a wrapper after tls", c.do(home()).status, http.StatusOK)
	equal(t, "certificate requests", c.asked.Load(), 1)
}

func TestMTLSLeavesOtherProtocolsWorking(t *testing.T) {
	r, bot := mtlsRig(t), newBot(t)
	r.load(protocolSite+"\nhttp://a.test {\nrespond plain\n}", bot.URL)
	r.expectAllProtocols(bot)
	equal(t, "plain HTTP", r.do(get("http://a.test/")).body, "plain")
}

func TestMTLSResumption(t *testing.T) {
	r := mtlsRig(t)
	r.serve(mtlsTrust)
	mtlsBot(mtlsCertificate("bot.test")).onEveryProtocol(t, func(t *testing.T, peer mtlsPeer) {
		peer.sessions = utls.NewLRUClientSessionCache(1)
		for i, step := range []struct {
			flags   []byte
			want    string
			resumed int32
		}{
			{mtlsFlag, "verified", 0},
			{nil, "unsigned", 0}, // no ticket carries the identity over
			{nil, "unsigned", 1},
			{mtlsFlag, "verified", 0}, // an anonymous ticket does not skip the request
			{mtlsFlag, "verified", 0},
		} {
			peer.flags = step.flags
			c := peer.client(t, r)
			c.expect(step.want, home())
			equal(t, fmt.Sprint("resumptions in step ", i), c.resumed.Load(), step.resumed)
		}
	})
}

func TestMTLSHelloRetryRequest(t *testing.T) {
	r := mtlsRig(t)
	r.load("%s", strings.Replace(verdictSite(mtlsTrust), "import tls", "tls DIR/site.pem DIR/site.pem {\ncurves secp384r1\n}", 1))
	peer := mtlsBot(mtlsCertificate("bot.test"))
	peer.client(t, r).expect("verified", home())
	peer.flags = nil
	peer.client(t, r).expect("unsigned", home())
}

// mtlsRecords cuts a handshake message into TLS records.
func mtlsRecords(message []byte, size int) []byte {
	var wire bytes.Buffer
	for part := range slices.Chunk(message, size) {
		wire.Write([]byte{22, 3, 1, byte(len(part) >> 8), byte(len(part))})
		wire.Write(part)
	}
	return wire.Bytes()
}

func TestMTLSOddHellos(t *testing.T) {
	r := mtlsRig(t)
	r.serve(mtlsTrust)
	for name, wire := range map[string][]byte{
		"nothing":           nil,
		"truncated header":  {22, 3},
		"truncated record":  {22, 3, 1, 1, 0, 1, 0},
		"truncated message": mtlsRecords([]byte{1, 0, 1, 0, 3, 3}, 3),
		"oversized record":  append([]byte{22, 3, 1, 255, 255}, make([]byte, 1<<16)...),
		"oversized message": mtlsRecords(append([]byte{1, 2, 0, 0}, make([]byte, 2<<16)...), 1<<14),
	} {
		conn := testbot.Must(r.mtlsDial(t.Context())).(*net.TCPConn)
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
		_, _ = conn.Write(wire) // the server may hang up first
		_ = conn.CloseWrite()
		if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s: the server hangs", name)
		}
		conn.Close()
	}
	mtlsBot(mtlsCertificate("bot.test")).onEveryProtocol(t, func(t *testing.T, peer mtlsPeer) {
		for _, size := range []int{1, 100} {
			peer.wrap = mtlsRewrite(func(hello []byte) []byte { return mtlsRecords(hello[5:], size) })
			peer.client(t, r).expect("verified", home())
		}
	})
	equal(t, "panics", r.logCount("panic"), 0)
}

func TestMTLSReload(t *testing.T) {
	r, peer := mtlsRig(t), mtlsBot(mtlsCertificate("bot.test"))
	for _, step := range []struct{ global, options, want string }{
		{r.global, mtlsTrust, "verified"},
		{r.global, mtlsTrust + "deny crawler", "denied"},
		{"", mtlsTrust, "unsigned"},
		{r.global, mtlsTrust, "verified"},
	} {
		r.global = step.global
		r.serve("%s", step.options)
		eventually(t, "new connections are "+step.want, func() bool { // the old server may still accept one
			c := peer.client(t, r)
			defer c.CloseIdleConnections()
			resp, err := c.Do(home())
			if err != nil {
				return false
			}
			defer resp.Body.Close()
			body, _ := io.ReadAll(resp.Body)
			return bytes.Contains(body, []byte(`:"`+step.want+`"`))
		})
	}
}
