package integration

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/websocket"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// shop is an application on two hosts, behind a Caddy that accepts each nonce once.
type shop struct {
	*rig
	*http.ServeMux
	bot          *testbot.Bot
	host, assets string

	mu   sync.Mutex
	seen []string
}

const shopPage = `<!doctype html>
<form method="post" action="/form"><input name="heard"></form>
<img src="https://%s/logo.svg"><script src="https://%[1]s/shop.js"></script>`

const shopScript = `onload = () => {
	const socket = new WebSocket("wss://" + location.host + "/socket?echo"), form = document.forms[0];
	socket.onopen = () => socket.send("hello");
	socket.onmessage = event => { form.heard.value = event.data; form.submit(); };
};`

func newShop(t *testing.T) *shop {
	r := newRig(t)
	s := &shop{rig: r, ServeMux: http.NewServeMux(), bot: newBot(t), host: fmt.Sprint("localhost:", r.https), assets: fmt.Sprint("127.0.0.1:", r.https)}
	s.HandleFunc("/start", func(w http.ResponseWriter, r *http.Request) {
		http.SetCookie(w, &http.Cookie{Name: "cart", Value: "7", Secure: true})
		http.Redirect(w, r, "/page", http.StatusFound)
	})
	s.HandleFunc("/page", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, shopPage, s.assets) })
	s.HandleFunc("/shop.js", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, shopScript) })
	s.HandleFunc("/form", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "thanks") })
	s.Handle("/socket", websocket.Handler(func(socket *websocket.Conn) {
		message := "hello"
		if socket.Request().URL.Query().Has("echo") {
			equal(t, "receiving", websocket.Message.Receive(socket, &message), nil)
		}
		equal(t, "sending", websocket.Message.Send(socket, message), nil)
	}))
	r.load(`https://%s, https://%s {
		import tls
		web_bot_auth {
			agent bot %s
			nonce once
		}
		reverse_proxy %s {
			header_up X-Verdict {http.webbotauth.status}{http.webbotauth.reason}
			header_up X-Protocol {http.request.proto}
		}
	}`, s.host, s.assets, s.bot.URL, upstream(t, s.record))
	return s
}

func (s *shop) record(w http.ResponseWriter, r *http.Request) {
	equal(s.t, r.URL.Path, r.Header.Get("X-Verdict"), "verified")
	line := strings.Join([]string{r.Header.Get("X-Protocol"), r.Method, r.Host + r.URL.Path, r.Header.Get("Cookie"), r.PostFormValue("heard")}, " ")
	s.mu.Lock()
	s.seen = append(s.seen, line)
	s.mu.Unlock()
	s.ServeHTTP(w, r)
}

func (s *shop) requests() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.seen, "\n")
}

func (s *shop) proxy() *signingProxy {
	return startProxy(s.rig, proxyCommand(s.rig, s.bot, "--component", "@method", "--component", "@target-uri", "--ca-out", "the bot's root.crt"))
}

func (s *shop) expectWholeVisit() {
	s.t.Helper()
	contains(s.t, s.requests(),
		"HTTP/2.0 GET "+s.host+"/start", "HTTP/2.0 GET "+s.host+"/page cart=7",
		"HTTP/2.0 GET "+s.assets+"/logo.svg", "HTTP/2.0 GET "+s.assets+"/shop.js",
		"HTTP/1.1 GET "+s.host+"/socket", "HTTP/2.0 POST "+s.host+"/form cart=7 hello")
}

// gate stands between a browser and the proxy. It passes on only the tunnels to these hosts, so the
// proxy never learns of the requests that the browser makes for itself.
func gate(t *testing.T, proxy string, hosts ...string) string {
	return upstream(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || !slices.Contains(hosts, r.RequestURI) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		next, err := new(net.Dialer).DialContext(r.Context(), "tcp", proxy)
		if err != nil { // The test has ended.
			return
		}
		defer next.Close()
		browser, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer browser.Close()
		equal(t, "passing on the CONNECT", r.Write(next), nil)
		go func() { _, _ = io.Copy(next, browser) }()
		_, _ = io.Copy(browser, next)
	})
}

func TestProxySignsAllThatChromiumSends(t *testing.T) {
	s := newShop(t)
	p := s.proxy()
	p.instructions = strings.ReplaceAll(p.instructions, p.address, gate(t, p.address, s.host, s.assets))
	flags := `--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync ` +
		`'--proxy-bypass-list=<-loopback>' '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' `
	if os.Geteuid() == 0 {
		flags += "--no-sandbox "
	}
	chromium := p.printed("Chromium", "chromium", flags+"https://"+s.host+"/start")
	var output bytes.Buffer
	chromium.Stderr, chromium.WaitDelay = &output, 10*time.Second
	chromium.Cancel = func() error { return chromium.Process.Signal(os.Interrupt) }
	if err := chromium.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if _ = chromium.Wait(); t.Failed() {
			t.Log(s.requests(), "\n", &output)
		}
	})
	eventually(t, "Chromium loads the page", func() bool { return strings.Contains(s.requests(), "/page") })
	eventually(t, "Chromium posts the form", func() bool { return strings.Contains(s.requests(), "POST") })
	s.expectWholeVisit()
}

func TestProxySignsAllThatCurlSends(t *testing.T) {
	s := newShop(t)
	p, site := s.proxy(), "https://"+s.host
	curl := func(args string) string {
		return outputOf(t, p.printed("curl", "curl", `-sS -b "$HOME/cookies" -c "$HOME/cookies" `+args))
	}
	contains(t, curl("-L -w %{http_version}. "+site+"/start"), "<form", "</script>2.")
	contains(t, curl("https://"+s.assets+"/logo.svg 'https://"+s.assets+"/shop.js?q=café'"), "WebSocket")
	contains(t, curl("-H 'Signature: sig1=:AAAA:' -d heard=hello "+site+"/form"), "thanks")

	// Most builds of curl know no WebSocket. They print the frames, and may take their end for an error.
	frames, _ := p.printed("curl", "curl", "--http1.1 -H 'Connection: Upgrade' -H 'Upgrade: websocket' -H 'Sec-WebSocket-Version: 13' "+
		"-H 'Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==' -H 'Origin: "+site+"' "+site+"/socket").Output()
	contains(t, string(frames), "hello")
	s.expectWholeVisit()
}

func TestProxySignsAllThatNodeSends(t *testing.T) {
	s := newShop(t)
	contains(t, outputOf(t, s.proxy().printed("Node", "node", "https://"+s.host+"/start")), "thanks")
	s.expectWholeVisit()
}

func TestProxySignsAllThatPythonSends(t *testing.T) {
	s := newShop(t)
	contains(t, outputOf(t, s.proxy().printed("Python", "python3", "https://"+s.host+"/start")), "<form")
	contains(t, s.requests(), "/start", "/page")
}

func TestProxyTakesOnlyItsPasswordFromTheEnvironment(t *testing.T) {
	s := newShop(t)
	elsewhere := "http://" + upstream(t, func(http.ResponseWriter, *http.Request) { t.Error("the proxy used another proxy") })
	cmd := proxyCommand(s.rig, s.bot)
	cmd.Env = append(cmd.Env, "WEBBOTAUTH_PROXY_PASSWORD=s3cret", "HTTPS_PROXY="+elsewhere)
	p := startProxy(s.rig, cmd)
	equal(t, "the password is printed", strings.Contains(p.instructions, "s3cret"), false)

	curl := func(password string) string {
		// Go never takes a proxy for "localhost", but it does for this spelling.
		cmd := p.printed("curl", "curl", fmt.Sprintf("-sS https://LOCALHOST:%d/form", s.https))
		cmd.Env = append(cmd.Env, "WEBBOTAUTH_PROXY_PASSWORD="+password)
		output, _ := cmd.CombinedOutput()
		return string(output)
	}
	contains(t, curl("guess"), "407")
	equal(t, "requests without the password", s.requests(), "")
	contains(t, curl("s3cret"), "thanks")
}

func TestProxyWithAnAwkwardPassword(t *testing.T) {
	s := newShop(t)
	cmd := proxyCommand(s.rig, s.bot)
	cmd.Env = append(cmd.Env, "WEBBOTAUTH_PROXY_PASSWORD=a/b+c=")
	curl := startProxy(s.rig, cmd).printed("curl", "curl", "-sS https://"+s.host+"/form")
	curl.Env = append(curl.Env, "ENCODED_PASSWORD=a%2Fb%2Bc%3D")
	contains(t, outputOf(t, curl), "thanks")

	for _, password := range []string{"s3cret\r", "\ufeffs3cret"} {
		cmd := proxyCommand(s.rig, s.bot)
		cmd.Env = append(cmd.Env, "WEBBOTAUTH_PROXY_PASSWORD="+password)
		output, _ := cmd.CombinedOutput()
		contains(t, string(output), "carriage return or a byte order mark")
	}
}

func TestSignatureOverheardFromTheProxyIsUselessOverHTTPS(t *testing.T) {
	s, overheard := newShop(t), make(chan http.Header, 1)
	site := upstream(t, func(_ http.ResponseWriter, r *http.Request) { overheard <- r.Header })
	s.load(`https://%s {
		import tls
		web_bot_auth {
			agent bot %s
		}
		respond {http.webbotauth.status}{http.webbotauth.reason}
	}`, s.assets, s.bot.URL)
	p := startProxy(s.rig, proxyCommand(s.rig, s.bot))
	outputOf(t, p.printed("curl", "curl", "-sS --proxytunnel -H 'Host: "+s.assets+"' http://"+site))

	stolen := get("https://" + s.assets)
	stolen.Header = <-overheard
	contains(t, s.do(stolen).body, "bad_signature")
}

func TestProxyKeepsItsCAThroughARestart(t *testing.T) {
	s := newShop(t)
	first := startProxy(s.rig, proxyCommand(s.rig, s.bot))
	root := readText(first.root)
	equal(t, "the root holds a key", strings.Contains(root, "PRIVATE"), false)
	equal(t, "the CA's mode", testbot.Must(os.Stat(strings.TrimSuffix(first.root, ".crt")+".pem")).Mode(), 0o600)
	first.stop()

	second := s.proxy()
	equal(t, "the root", readText(second.root), root)
	equal(t, "the answer", s.doWith(second.goClient(true), get("https://"+s.host+"/form")).body, "thanks")
}

func TestProxyPassesEventsAsTheyAreSent(t *testing.T) {
	s, received := newShop(t), make(chan struct{}, 1)
	s.HandleFunc("/events", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for i := range 3 {
			fmt.Fprintf(w, "data: %d\n\n", i)
			equal(t, "flush", http.NewResponseController(w).Flush(), nil)
			select {
			case <-received:
			case <-r.Context().Done():
			}
		}
	})
	p := s.proxy()
	for _, protocol := range []string{"--http1.1", "--http2"} {
		curl := p.printed("curl", "curl", "-sN --max-time 60 "+protocol+" https://"+s.host+"/events")
		lines := bufio.NewScanner(testbot.Must(curl.StdoutPipe()))
		equal(t, "starting curl", curl.Start(), nil)
		var events []string
		for lines.Scan() {
			if lines.Text() != "" {
				events = append(events, lines.Text())
				received <- struct{}{}
			}
		}
		equal(t, "curl's exit", curl.Wait(), nil)
		equal(t, protocol, fmt.Sprint(events), "[data: 0 data: 1 data: 2]")
	}
}

type zeroReader struct{}

func (zeroReader) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestProxyStreamsAGibibyteEachWay(t *testing.T) {
	if testing.Short() {
		t.Skip("moves 4 GiB")
	}
	const size = 1 << 30
	r := newRig(t)
	p := startProxy(r, proxyCommand(r, newBot(t)))
	for _, protocol := range []string{"--http1.1", "--http2"} {
		site := secureSite(t, protocol == "--http2", func(w http.ResponseWriter, r *http.Request) {
			n, _ := io.Copy(io.Discard, r.Body)
			w.Header().Set("Received", fmt.Sprint(n))
			_, _ = io.CopyN(w, zeroReader{}, size)
		})
		curl := p.printed("curl", "curl", "-sS "+protocol+" -T - -D - -o /dev/null -w 'downloaded %{size_download}' "+site)
		curl.Stdin = io.LimitReader(zeroReader{}, size)
		contains(t, strings.ToLower(outputOf(t, curl)), fmt.Sprint("received: ", size), fmt.Sprint("downloaded ", size))
	}
	peak := testbot.Must(strconv.Atoi(regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindStringSubmatch(procFile(t, p.cmd, "status"))[1])) >> 10
	t.Logf("the proxy's peak resident memory is %d MiB", peak)
	equal(t, "under 100 MiB", peak < 100, true)
}

func TestRawQueryIsCoveredByTheTransportAndBySign(t *testing.T) {
	s := newShop(t)
	key := s.write("bot.pem", s.bot.Key.PrivatePEM())
	relay := newRig(t)
	relay.spawn(relaySite(relay, s.bot, "https://"+s.assets, relayTrust+"components @path @query", ""))
	equal(t, "the transport", relay.do(get("http://relay.test/form?q=café")).body, "thanks")

	var note strings.Builder
	sign := caddyCommand(t, "web-bot-auth", "sign", "--key", key, "--agent", s.bot.URL, "--component", "@target-uri", "https://"+s.host+"/é?q=café")
	sign.Stderr = &note
	encoded := "https://" + s.host + "/%C3%A9?q=caf%C3%A9"
	req := get(encoded)
	for line := range strings.Lines(string(testbot.Must(sign.Output()))) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
		req.Header.Set(name, value)
	}
	contains(t, note.String(), "send the request to "+encoded)
	s.do(req)
	contains(t, s.requests(), "/é")
}
