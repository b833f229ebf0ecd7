package integration

import (
	"crypto/ed25519"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// BenchmarkProxyCPU compares the CPU time that the proxy and Caddy's reverse_proxy spend on a request
// for 4 KiB. Each is a process of its own between the same TLS client and site. They take turns, so that
// the ratio holds on a busy machine. The ratio is the proxy's time, less one signature, over reverse_proxy's.
func BenchmarkProxyCPU(b *testing.B) {
	for _, protocol := range []string{"HTTP/1.1", "HTTP/2.0"} {
		b.Run(strings.ReplaceAll(protocol, "/", ""), func(b *testing.B) {
			http2, page := protocol == "HTTP/2.0", strings.Repeat("x", 4<<10)
			site := secureSite(b, http2, func(w http.ResponseWriter, r *http.Request) {
				equal(b, "protocol", r.Proto, protocol)
				w.Header().Set("Content-Length", strconv.Itoa(len(page)))
				fmt.Fprint(w, page)
			})

			r, bot := newRig(b), newBot(b)
			r.spawn("https://a.test {\nimport tls\nreverse_proxy " + site + " {\ntransport http {\n" + relayTrust + "}\n}\n}")
			p := startProxy(r, proxyCommand(r, bot))
			toCaddy, toProxy := r.newClient(&http.Transport{ForceAttemptHTTP2: http2}), p.goClient(http2)
			round := func() {
				equal(b, "through reverse_proxy", r.doWith(toCaddy, home()).body, page)
				equal(b, "through the proxy", r.doWith(toProxy, get(site)).body, page)
			}
			round()

			caddyBefore, proxyBefore := cpuTimeOf(b, r.process), cpuTimeOf(b, p.cmd)
			for b.Loop() {
				round()
			}
			perRequest := func(total time.Duration) float64 { return float64(total.Microseconds()) / float64(b.N) }
			caddy, proxy := perRequest(cpuTimeOf(b, r.process)-caddyBefore), perRequest(cpuTimeOf(b, p.cmd)-proxyBefore)
			signature := signatureTime(bot.Key).Seconds() * 1e6
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(caddy, "reverse_proxy-µs")
			b.ReportMetric(proxy, "proxy-µs")
			b.ReportMetric(signature, "signature-µs")
			b.ReportMetric((proxy-signature)/caddy, "ratio")
		})
	}
}

// cpuTimeOf returns a process's user and system time, which Linux counts in hundredths of a second.
func cpuTimeOf(b *testing.B, cmd *exec.Cmd) time.Duration {
	_, afterName, _ := strings.Cut(procFile(b, cmd, "stat"), ") ")
	fields := strings.Fields(afterName)
	return time.Duration(testbot.Must(strconv.Atoi(fields[11]))+testbot.Must(strconv.Atoi(fields[12]))) * 10 * time.Millisecond
}

// signatureTime returns the median time of a bare Ed25519 signature.
func signatureTime(key *testbot.Key) time.Duration {
	times, base := make([]time.Duration, 1001), make([]byte, 320)
	for i := range times {
		start := time.Now()
		ed25519.Sign(key.Private.(ed25519.PrivateKey), base)
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	return times[len(times)/2]
}
