package proxy

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/signer"
)

// These tests check what passes through the proxy. Those in integration/ have Caddy verify the signatures.

var (
	botKey = testbot.NewKey()
	siteCA = testbot.NewCA()
)

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// running is a proxy under test.
type running struct {
	*Proxy
	t    *testing.T
	stop func()
}

func start(t *testing.T, config Config) *running {
	config.Address, config.CA, config.Roots = "127.0.0.1:0", newCA(), siteCA.Pool()
	config.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	config.Signing = signer.Config{Key: botKey.Private, Agent: "https://bot.test", Components: []string{"@path", "@query"}}
	p := testbot.Must(Listen(config))
	ctx, cancel := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	serving.Go(func() { equal(t, "Serve", p.Serve(ctx), nil) })
	t.Cleanup(serving.Wait)
	return &running{p, t, func() { cancel(); serving.Wait() }}
}

// newSite serves HTTP/1.1 or HTTP/2.0 over TLS, or "plain" HTTP.
func newSite(t *testing.T, protocol string, handler http.HandlerFunc) *url.URL {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	if protocol == "plain" {
		server.Start()
	} else {
		server.EnableHTTP2 = protocol == "HTTP/2.0"
		server.TLS = &tls.Config{Certificates: []tls.Certificate{siteCA.Server("127.0.0.1")}}
		server.StartTLS()
	}
	t.Cleanup(server.Close)
	return testbot.Must(url.Parse(server.URL))
}

func unreached(t *testing.T) http.HandlerFunc {
	return func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the site got %s %s", r.Method, r.URL) }
}

// eachRoute runs a test for each pair of protocols on the two sides of the proxy.
func eachRoute(t *testing.T, test func(t *testing.T, client *http.Transport, siteProtocol string)) {
	for _, route := range [][2]string{{"plain", "plain"}, {"HTTP/1.1", "HTTP/1.1"}, {"HTTP/1.1", "HTTP/2.0"}, {"HTTP/2.0", "HTTP/1.1"}, {"HTTP/2.0", "HTTP/2.0"}} {
		t.Run(route[0]+" to "+route[1], func(t *testing.T) { test(t, start(t, Config{}).client(route[0]), route[1]) })
	}
}

func (p *running) client(protocol string) *http.Transport {
	client := &http.Transport{
		Proxy:           http.ProxyURL(&url.URL{Scheme: "http", Host: p.Addr().String()}),
		TLSClientConfig: &tls.Config{RootCAs: p.config.CA.pool()}, Protocols: new(http.Protocols), DisableCompression: true,
	}
	client.Protocols.SetHTTP1(protocol != "HTTP/2.0")
	client.Protocols.SetHTTP2(protocol == "HTTP/2.0")
	p.t.Cleanup(client.CloseIdleConnections)
	return client
}

func newRequest(t *testing.T, method, url string, body io.Reader) *http.Request {
	return testbot.Must(http.NewRequestWithContext(context.WithoutCancel(t.Context()), method, url, body))
}

type reply struct {
	status int
	header http.Header
	body   string
}

func send(client *http.Transport, r *http.Request) reply {
	resp, err := client.RoundTrip(r)
	if err != nil {
		return reply{body: err.Error()}
	}
	defer resp.Body.Close()
	return reply{resp.StatusCode, resp.Header, string(testbot.Must(io.ReadAll(resp.Body)))}
}

func (r reply) expect(t *testing.T, status int, text string) {
	t.Helper()
	if r.status != status || !strings.Contains(r.body, text) {
		t.Errorf("got %d %q, want %d with %q", r.status, r.body, status, text)
	}
}

// wire is a connection to the proxy, for requests that net/http would not write.
type wire struct {
	net.Conn
	reader *bufio.Reader
}

func (p *running) dial() wire {
	conn := testbot.Must(net.DialTCP("tcp", nil, p.Addr()))
	equal(p.t, "deadline", conn.SetDeadline(time.Now().Add(time.Minute)), nil)
	p.t.Cleanup(func() { conn.Close() })
	return wire{conn, bufio.NewReader(conn)}
}

func (p *running) tunnel(site *url.URL) wire {
	w := p.dial()
	w.ask("CONNECT "+site.Host+" HTTP/1.1", "Host: "+site.Host).expect(p.t, http.StatusOK, "")
	if site.Scheme == "http" {
		return w
	}
	conn := tls.Client(w.Conn, &tls.Config{RootCAs: p.config.CA.pool(), ServerName: site.Hostname()})
	return wire{conn, bufio.NewReader(conn)}
}

func (w wire) ask(lines ...string) reply {
	testbot.Must(io.WriteString(w, strings.Join(lines, "\r\n")+"\r\n\r\n"))
	return w.read()
}

func (w wire) read() reply {
	resp, err := http.ReadResponse(w.reader, nil)
	if err != nil {
		return reply{body: err.Error()}
	}
	if resp.Status == "200 Connection established" {
		return reply{status: resp.StatusCode}
	}
	defer resp.Body.Close()
	return reply{resp.StatusCode, resp.Header, string(testbot.Must(io.ReadAll(resp.Body)))}
}

func headerNames(w http.ResponseWriter, r *http.Request) {
	fmt.Fprint(w, slices.Sorted(maps.Keys(r.Header)))
}

const onlySigned = "[Signature Signature-Agent Signature-Input]"

func TestOnlyTheSignatureIsAdded(t *testing.T) {
	eachRoute(t, func(t *testing.T, client *http.Transport, protocol string) {
		site := newSite(t, protocol, func(w http.ResponseWriter, r *http.Request) {
			equal(t, "HTTP/2 to the site", r.ProtoMajor == 2, protocol == "HTTP/2.0")
			equal(t, "the client's signature was passed on", strings.Contains(fmt.Sprint(r.Header), "stale"), false)
			w.Header()["Content-Type"] = nil
			headerNames(w, r)
		})
		r := newRequest(t, http.MethodGet, site.String(), nil)
		r.Header = http.Header{"User-Agent": {""}, "Signature": {"stale"}, "Signature-Input": {"stale"}, "Signature-Agent": {"stale"}, "Signature-Key": {"stale"}}
		got := send(client, r)
		got.expect(t, http.StatusOK, onlySigned)
		equal(t, "the response's fields", fmt.Sprint(slices.Sorted(maps.Keys(got.header))), "[Content-Length Date]")
	})
}

func TestHopByHopFieldsStayBehind(t *testing.T) {
	p := start(t, Config{})
	for _, protocol := range []string{"plain", "HTTP/1.1"} {
		site := newSite(t, protocol, headerNames)
		for _, w := range []wire{p.dial(), p.tunnel(site)} {
			w.ask("GET "+site.String()+"/ HTTP/1.1", "Host: "+site.Host, "Proxy-Authorization: Basic YTpi", "Proxy-Connection: keep-alive", "Keep-Alive: 5",
				"Connection: Upgrade, HTTP2-Settings, Forwarded, Signature", "Upgrade: h2c", "HTTP2-Settings: AA", "Forwarded: for=a").expect(t, http.StatusOK, onlySigned)
		}
	}
}

func TestOwnFieldsAreKeptOrReplacedAsConfigured(t *testing.T) {
	site := newSite(t, "HTTP/2.0", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header["Forwarded"], r.Header["User-Agent"])
	})
	p := start(t, Config{Header: http.Header{"User-Agent": {"MyBot"}}})
	p.tunnel(site).ask("GET / HTTP/1.1", "Host: "+site.Host, "Forwarded: for=acme", "User-Agent: curl").expect(t, http.StatusOK, "[for=acme] [MyBot]")
}

func TestTargetArrivesAsSent(t *testing.T) {
	p := start(t, Config{})
	for _, protocol := range []string{"plain", "HTTP/2.0"} {
		site := newSite(t, protocol, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RequestURI) })
		tunnel, direct := p.tunnel(site), p.dial()
		for _, target := range []string{"/", "/a%2Fb|c", "//a/../b", "/?", "/?b=1;a=%zz&a", "/%c3%a9", "/a%2Fb|é?q=café"} {
			want := strings.ReplaceAll(target, "é", "%C3%A9")
			equal(t, "in a tunnel", tunnel.ask("GET "+target+" HTTP/1.1", "Host: "+site.Host).body, want)
			equal(t, "as a whole URL", direct.ask("GET "+site.String()+target+" HTTP/1.1", "Host: "+site.Host).body, want)
		}
	}
}

func TestPathAfterTwoSlashesKeepsItsEscapes(t *testing.T) {
	site := newSite(t, "plain", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RequestURI) })
	equal(t, "target", start(t, Config{}).tunnel(site).ask("GET //a%2Fb|[é] HTTP/1.1", "Host: "+site.Host).body, "//a%2Fb%7C[%C3%A9]")
}

func TestUnencryptedSignatureCoversItsScheme(t *testing.T) {
	p := start(t, Config{})
	for _, protocol := range []string{"plain", "HTTP/1.1"} {
		site := newSite(t, protocol, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, strings.Contains(r.Header.Get("Signature-Input"), `"@scheme"`))
		})
		for _, w := range []wire{p.dial(), p.tunnel(site)} {
			w.ask("GET "+site.String()+"/ HTTP/1.1", "Host: "+site.Host).expect(t, http.StatusOK, fmt.Sprint(protocol == "plain"))
		}
	}
}

func TestTunnelLeadsToOneHost(t *testing.T) {
	site := newSite(t, "HTTP/1.1", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Host) })
	w := start(t, Config{}).tunnel(site)
	w.ask("GET / HTTP/1.1", "Host: localhost").expect(t, http.StatusMisdirectedRequest, "is for localhost, but its tunnel leads to "+site.Host)
	w.ask("GET https://localhost/ HTTP/1.1", "Host: "+site.Host).expect(t, http.StatusMisdirectedRequest, "is for localhost")
	w.ask("CONNECT "+site.Host+" HTTP/1.1", "Host: "+site.Host).expect(t, http.StatusBadRequest, "another CONNECT")
	w.ask("GET / HTTP/1.0").expect(t, http.StatusOK, site.Host)
}

func TestRequestSentRightBehindItsConnectIsKept(t *testing.T) {
	site, w := newSite(t, "plain", headerNames), start(t, Config{}).dial()
	w.ask("CONNECT "+site.Host+" HTTP/1.1", "Host: "+site.Host, "", "GET / HTTP/1.1", "Host: "+site.Host).expect(t, http.StatusOK, "")
	w.read().expect(t, http.StatusOK, onlySigned)
}

func TestOnlyProxyRequestsAreServed(t *testing.T) {
	site, p := newSite(t, "plain", unreached(t)), start(t, Config{})
	self := p.Addr().String()
	for _, line := range []string{"GET /", "GET /" + site.String(), "GET //" + site.Host, "OPTIONS *", "GET ftp://" + site.Host, "GET http://" + self + "/"} {
		p.dial().ask(line+" HTTP/1.1", "Host: "+site.Host).expect(t, http.StatusBadRequest, "not a site")
	}
	for _, target := range []string{"127.0.0.1", ":443", "127.0.0.1:65536", "/"} {
		p.dial().ask("CONNECT "+target+" HTTP/1.1", "Host: "+site.Host).expect(t, http.StatusBadRequest, "like example.com:443")
	}
	p.tunnel(&url.URL{Scheme: "http", Host: self}).ask("GET http://"+self+"/ HTTP/1.1", "Host: "+self).expect(t, http.StatusBadRequest, "not a site")
	send(p.client("HTTP/1.1"), newRequest(t, http.MethodGet, "https://"+self, nil)).expect(t, http.StatusBadGateway, "TLS")
}

func TestPassword(t *testing.T) {
	site, p := newSite(t, "plain", headerNames), start(t, Config{Password: "s3:cret"})
	basic := func(login string) string {
		return "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(login))
	}
	for _, line := range []string{"GET " + site.String() + "/ HTTP/1.1", "CONNECT " + site.Host + " HTTP/1.1"} {
		w := p.dial()
		for _, wrong := range []string{"Accept: */*", basic("a:"), basic("a:s3:cre"), basic("s3:cret"), strings.TrimPrefix(basic("a:s3:cret"), "Proxy-")} {
			got := w.ask(line, "Host: "+site.Host, wrong)
			got.expect(t, http.StatusProxyAuthRequired, "password")
			equal(t, "challenge", strings.HasPrefix(got.header.Get("Proxy-Authenticate"), "Basic "), true)
		}
		w.ask(line, "Host: "+site.Host, basic("anyone:s3:cret")).expect(t, http.StatusOK, "")
	}
}

func TestOtherAddressesNeedAPassword(t *testing.T) {
	for _, address := range []string{"", ":0", "0.0.0.0:0", "[::]:0", "192.0.2.1:0"} {
		_, err := Listen(Config{Address: address})
		equal(t, address, errors.Is(err, ErrNeedsPassword), true)
	}
}

func TestFailuresGiveTheirCause(t *testing.T) {
	untrusted := testbot.NewBot(testbot.NewCA())
	defer untrusted.Close()
	misnamed := httptest.NewUnstartedServer(unreached(t))
	misnamed.TLS = &tls.Config{Certificates: []tls.Certificate{siteCA.Server("\x1b[2J.test")}}
	misnamed.Config.ErrorLog = log.New(io.Discard, "", 0)
	misnamed.StartTLS()
	defer misnamed.Close()
	silent := newSite(t, "HTTP/1.1", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	client := start(t, Config{}).client("HTTP/2.0")
	for site, cause := range map[string]string{
		silent.String(): "closed the connection without an answer",
		untrusted.URL:   "give that to the proxy with --ca-file",
		strings.Replace(misnamed.URL, "127.0.0.1", "localhost", 1): "valid for \ufffd[2J.test, not localhost",
		fmt.Sprint("https://127.0.0.1:", testbot.FreePort()):       "refused",
	} {
		send(client, newRequest(t, http.MethodGet, site, nil)).expect(t, http.StatusBadGateway, cause)
	}
	equal(t, "requests to the untrusted site", untrusted.Fetches.Load(), 0)
}

func TestFailuresKeepTheProxysAddressesFromThePage(t *testing.T) {
	source := make(chan string, 1)
	site := newSite(t, "plain", func(w http.ResponseWriter, r *http.Request) {
		source <- r.RemoteAddr
		conn, _, err := http.NewResponseController(w).Hijack()
		equal(t, "hijack", err, nil)
		equal(t, "linger", conn.(*net.TCPConn).SetLinger(0), nil)
		conn.Close()
	})
	got := start(t, Config{}).tunnel(site).ask("GET / HTTP/1.1", "Host: "+site.Host)
	got.expect(t, http.StatusBadGateway, "read tcp "+site.Host)
	equal(t, "the proxy's address is shown", strings.Contains(got.body, <-source), false)

	for want, lookup := range map[string]*net.DNSError{
		"no such host":      {Server: "192.0.2.53:53", Err: "no such host", IsNotFound: true},
		"DNS lookup failed": {Server: "192.0.2.53:53", Err: "read udp 192.0.2.1:5000->192.0.2.53:53: i/o timeout"},
	} {
		cause := withoutOwnAddresses(&net.OpError{Op: "dial", Err: lookup}).Error()
		equal(t, cause, strings.Contains(cause, want) && !strings.Contains(cause, "192.0.2."), true)
	}
}

func TestBodiesStreamBothWaysAtOnce(t *testing.T) {
	eachRoute(t, func(t *testing.T, client *http.Transport, protocol string) {
		site := newSite(t, protocol, func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			equal(t, "full duplex", control.EnableFullDuplex(), nil)
			for lines := bufio.NewScanner(r.Body); lines.Scan(); {
				fmt.Fprintln(w, lines.Text())
				equal(t, "flush", control.Flush(), nil)
			}
		})
		body, upload := io.Pipe()
		defer upload.Close()
		go fmt.Fprintln(upload, 0)
		resp, err := client.RoundTrip(newRequest(t, http.MethodPost, site.String(), body))
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		lines := bufio.NewReader(resp.Body)
		for i := range 3 {
			equal(t, "echo", testbot.Must(lines.ReadString('\n')), fmt.Sprintln(i))
			fmt.Fprintln(upload, i+1)
		}
		upload.Close()
		equal(t, "the rest", string(testbot.Must(io.ReadAll(lines))), "3\n")
	})
}

func TestOnlyAnUnfinishedUploadEndsItsConnection(t *testing.T) {
	site := newSite(t, "HTTP/2.0", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/whole" {
			testbot.Must(io.Copy(io.Discard, r.Body))
		}
		w.WriteHeader(http.StatusForbidden)
	})
	w := start(t, Config{}).tunnel(site)
	w.ask("POST /whole HTTP/1.1", "Host: "+site.Host, "Content-Length: 5", "", "a").expect(t, http.StatusForbidden, "")
	fmt.Fprintf(w, "POST /early HTTP/1.1\r\nHost: %s\r\nContent-Length: 5\r\n\r\na", site.Host)
	resp, err := http.ReadResponse(w.reader, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	equal(t, "status", resp.StatusCode, http.StatusForbidden)
	equal(t, "the connection ends", resp.Close, true)
}

func TestBrokenResponseDoesNotLookWhole(t *testing.T) {
	eachRoute(t, func(t *testing.T, client *http.Transport, protocol string) {
		started := make(chan struct{})
		site := newSite(t, protocol, func(w http.ResponseWriter, _ *http.Request) {
			equal(t, "flush", http.NewResponseController(w).Flush(), nil)
			<-started
			panic(http.ErrAbortHandler)
		})
		resp, err := client.RoundTrip(newRequest(t, http.MethodGet, site.String(), nil))
		close(started)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		_, err = io.ReadAll(resp.Body)
		equal(t, "the body is cut short", err != nil, true)
	})
}

func TestWebSocketLastsUntilTheProxyStops(t *testing.T) {
	for _, protocol := range []string{"plain", "HTTP/1.1"} {
		site := newSite(t, protocol, func(w http.ResponseWriter, r *http.Request) {
			equal(t, "signed", r.Header.Get("Signature") != "", true)
			conn, _, err := http.NewResponseController(w).Hijack()
			equal(t, "hijack", err, nil)
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(conn, conn)
		})
		p := start(t, Config{})
		w := p.tunnel(site)
		w.ask("GET / HTTP/1.1", "Host: "+site.Host, "Connection: keep-alive, Upgrade", "Upgrade: WebSocket").expect(t, http.StatusSwitchingProtocols, "")
		fmt.Fprintln(w, "frame")
		equal(t, "echo", testbot.Must(w.reader.ReadString('\n')), "frame\n")
		p.stop()
		_, err := w.reader.ReadByte()
		equal(t, "after the stop", err, io.EOF)
	}
}

func TestSiteCannotKeepAWebSocketThatItsClientHasLeft(t *testing.T) {
	for _, protocol := range []string{"plain", "HTTP/1.1"} {
		site := newSite(t, protocol, func(w http.ResponseWriter, _ *http.Request) {
			conn, _, err := http.NewResponseController(w).Hijack()
			equal(t, "hijack", err, nil)
			t.Cleanup(func() { conn.Close() })
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		})
		w := start(t, Config{}).tunnel(site)
		w.ask("GET / HTTP/1.1", "Host: "+site.Host, "Connection: Upgrade", "Upgrade: websocket").expect(t, http.StatusSwitchingProtocols, "")
		equal(t, "leaving", w.Conn.(interface{ CloseWrite() error }).CloseWrite(), nil)
		_, err := w.reader.ReadByte()
		equal(t, "after the client has left", err, io.EOF)
	}
}

func TestRequestUnderWayOutlastsTheStop(t *testing.T) {
	p := start(t, Config{})
	site := newSite(t, "HTTP/2.0", func(w http.ResponseWriter, _ *http.Request) {
		go p.stop()
		<-p.tunnels.closed
		fmt.Fprint(w, "whole")
	})
	send(p.client("HTTP/1.1"), newRequest(t, http.MethodGet, site.String(), nil)).expect(t, http.StatusOK, "whole")
}
