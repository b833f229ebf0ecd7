//go:build soak && unix

package integration

import (
	"bufio"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/crawler"
	"github.com/caddy-web-bot-auth/webbotauth/internal/pemcerts"
	"github.com/caddy-web-bot-auth/webbotauth/internal/robots"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// These tests try the limits on crawlers, rules and commands just below each, and at ten times it.

// filled returns numbered lines and then last, in just under size bytes.
func filled(size int, line func(i int) string, last string) string {
	var text strings.Builder
	for i := 0; ; i++ {
		next := line(i)
		if text.Len()+len(next)+len(last) >= size {
			return text.String() + last
		}
		text.WriteString(next)
	}
}

func TestSoakAddressListLimit(t *testing.T) {
	capMemory(t)
	random := rand.New(rand.NewPCG(1, 0))
	for shape, line := range map[string]func(int) string{
		"scattered IPv4": func(int) string {
			return fmt.Sprintln(netip.AddrFrom4([4]byte{byte(11 + random.IntN(80)), byte(random.Int()), byte(random.Int()), byte(random.Int())}))
		},
		// Neighbours would make a trie as deep as it can be.
		"pairs of IPv6": func(i int) string { return fmt.Sprintf("2%03x:%x::1\n2%03[1]x:%x::2\n", i&0xfff, i>>12) },
	} {
		for times, want := range map[int]string{1: "address", 10: "addresses_unavailable"} {
			s, list := newCrawlSite(t), filled(times*crawler.MaxListBytes, line, onTheList)
			s.lists.Publish(list)
			s.keystoreOpts += "\nfetch_timeout 50s"
			s.spawn(verdictSite(s.ownGooglebot()))
			s.gives(want, asGooglebot, onTheList)
			s.gives("dns", asGooglebot, inDNS)
			heap := s.usage()[0]
			t.Logf("%s, %d bytes: a heap of %.0f MiB", shape, len(list), heap)
			equal(t, "the heap is under 64 MiB", heap < 64, true)
			s.kill()

			output, err := s.validate(verdictSite("agent bot {\nuser_agent ListedBot\naddresses " + s.write("list.txt", []byte(list)) + "\n}"))
			if (err == nil) != (times == 1) || (err != nil && !strings.Contains(output, "larger than")) {
				t.Errorf("%s in a file of %d bytes: %v\n%.2000s", shape, len(list), err, output)
			}
		}
	}
}

func TestSoakRobotsLimits(t *testing.T) {
	capMemory(t)
	const first, last, maxServed = "User-agent: *\nDisallow: /first\n", "User-agent: *\nDisallow: /last\n", 8 * robots.MaxBytes
	for shape, line := range map[string]func(int) string{
		"rules":  func(i int) string { return fmt.Sprintf("Disallow: /*%x$\n", i+1<<20) },
		"groups": func(i int) string { return fmt.Sprintf("User-agent: bot%x\nAllow: /\n", i) },
		// One group gives each of many tokens many rules.
		"tokens and rules": func(i int) string {
			if i < 10_000 {
				return fmt.Sprintf("User-agent: bot%x\n", i)
			}
			return fmt.Sprintf("Disallow: /%x/\n", i)
		},
	} {
		for _, size := range []int{robots.MaxBytes, maxServed, 10 * maxServed} {
			s, file := newCrawlSite(t), first+filled(size-len(first), line, last)
			s.spawn(verdictSite(s.ownGooglebot() + "robots " + s.write("robots.txt", []byte(file))))
			status := func(userAgent, path string) int {
				return s.do(get("https://a.test"+path, "User-Agent", userAgent, "X-Forwarded-For", onTheList)).status
			}
			equal(t, "the first rule", status(asGooglebot, "/first"), http.StatusForbidden)
			equal(t, "the last rule is enforced", status(asGooglebot, "/last") == http.StatusForbidden, size == robots.MaxBytes)
			equal(t, "an allowed page", status(asGooglebot, "/page"), http.StatusOK)
			equal(t, "a person", status(asFirefox, "/first"), http.StatusOK)
			for i := range 200 {
				equal(t, "a client that the file may name", status(fmt.Sprintf("bot%x/1.0", i), "/page"), http.StatusOK)
			}
			served := s.do(get("https://a.test/robots.txt")).body
			equal(t, "the served copy", served == file[:strings.LastIndex(file[:min(len(file), maxServed)], "\n")+1], true)
			heap := s.usage()[0]
			t.Logf("%s, %d bytes: a heap of %.0f MiB", shape, len(file), heap)
			equal(t, "the heap is under 64 MiB", heap < 64, true)
			s.kill()
		}
	}
}

func TestSoakHeaderLimits(t *testing.T) {
	capMemory(t)
	s := newCrawlSite(t)
	s.global = strings.Replace(s.global, "servers {", "servers {\nmax_header_size 11MB", 1)
	s.spawn(verdictSite(s.ownGooglebot() + "robots " + s.write("robots.txt", []byte("User-agent: OtherBot\nDisallow: /\n"))))
	// Only the server bounds a User-Agent, with max_header_size.
	for _, size := range []int{1e6, 1e7} {
		padding := strings.Repeat("Googlebo (OtherBo; ", size/19)
		s.gives("address", padding+"Googlebot", onTheList)
		s.gives("impostor", padding+"Googlebot", unproved)
		s.gives("unsigned", padding, unproved)
	}
	for hops, want := range map[int]string{32: "address", 33: "unknown_client", 320: "unknown_client", 100_000: "unknown_client"} {
		s.gives(want, asGooglebot, onTheList+strings.Repeat(",127.0.0.1", hops-1))
	}
	s.client.CloseIdleConnections()
	heap := s.usage()[0]
	t.Logf("a heap of %.0f MiB", heap)
	equal(t, "the heap is under 32 MiB", heap < 32, true)
}

func TestSoakReportLineLimit(t *testing.T) {
	capMemory(t)
	const maxLine = 2 << 20
	entry := func(size int) string {
		const format = `{"level":"info","ts":1700000000,"logger":"http.log.access","msg":"handled request","request":{"remote_ip":"192.0.2.1",` +
			`"method":"GET","host":"a.test","uri":"/","headers":{"User-Agent":["%s GPTBot/1.4"]}},"size":1,"status":200}` + "\n"
		return fmt.Sprintf(format, strings.Repeat("x", size-len(format)))
	}
	for times, want := range map[int]int{1: 22, 10: 2} {
		log := newRig(t).write("access.log", []byte(entry(500)+strings.Repeat(entry(times*maxLine), 20/times)+entry(500)))
		var report struct {
			Requests int
			LeftOut  struct {
				Lines map[string]int `json:"skipped_lines"`
			} `json:"left_out"`
		}
		equal(t, "decoding", json.Unmarshal(testbot.Must(caddyCommand(t, "web-bot-auth", "report", "--json", log).Output()), &report), nil)
		t.Logf("lines of %d MiB: %+v", times*maxLine>>20, report)
		equal(t, "requests", report.Requests, want)
		equal(t, "lines were skipped", len(report.LeftOut.Lines) > 0, times > 1)
	}
}

// TestSoakProxyCertificateLimit sends no request through its tunnels, so the proxy dials nothing.
func TestSoakProxyCertificateLimit(t *testing.T) {
	capMemory(t)
	const maxCertificates = 1024
	r := newRig(t)
	cmd := proxyCommand(r, newBot(t))
	p := startProxy(r, cmd)
	roots := testbot.Must(pemcerts.Parse([]byte(readText(p.root))))
	serial := func(host int) string {
		conn := testbot.Must(new(net.Dialer).DialContext(t.Context(), "tcp", p.address))
		defer conn.Close()
		fmt.Fprintf(conn, "CONNECT 127.0.0.1:%d HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n", r.https)
		resp, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodConnect})
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		defer conn.Close() // Closing the body would otherwise wait for the end of the tunnel.
		secure := tls.Client(conn, &tls.Config{RootCAs: roots, ServerName: fmt.Sprint("host", host, ".test"), CurvePreferences: []tls.CurveID{tls.X25519}})
		if err := secure.HandshakeContext(t.Context()); err != nil {
			t.Fatal(err)
		}
		return secure.ConnectionState().PeerCertificates[0].SerialNumber.String()
	}
	first, host := serial(0), 1
	for _, hosts := range []int{maxCertificates - 1, 10 * maxCertificates} {
		for ; host < hosts; host++ {
			serial(host)
		}
		var peak int
		_, _ = fmt.Sscan(regexp.MustCompile(`VmHWM:(.*)`).FindStringSubmatch(procFile(t, cmd, "status"))[1], &peak)
		t.Logf("%d hosts: at most %d MiB resident", hosts, peak>>10)
		equal(t, "the proxy stays under 128 MiB", peak > 0 && peak < 128<<10, true)
		if hosts < maxCertificates {
			equal(t, "the first host's certificate", serial(0), first)
		}
	}
}
