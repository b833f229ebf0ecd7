package integration

import (
	"bytes"
	"crypto/tls"
	"io"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// BenchmarkMTLSHandshake is a full handshake without the flag. Run it with -benchtime 10000x, so
// that the servers' start counts for little.
func BenchmarkMTLSHandshake(b *testing.B) {
	config := &tls.Config{ServerName: "a.test", RootCAs: ca.Pool()}
	compareMTLS(b, func(r *rig) {
		conn := tls.Client(testbot.Must(r.mtlsDial(b.Context())), config)
		defer conn.Close()
		if err := conn.HandshakeContext(b.Context()); err != nil {
			b.Fatal(err)
		}
	})
}

// BenchmarkMTLSBulk sends 1 MiB each way on an open connection. Run it with -benchtime 2000x.
func BenchmarkMTLSBulk(b *testing.B) {
	b.Setenv("GOGC", "1000") // or collecting the echoed bodies drowns out the rest
	body := make([]byte, 1<<20)
	compareMTLS(b, func(r *rig) {
		resp, err := r.client.Do(request(http.MethodPost, "https://a.test/", bytes.NewReader(body)))
		if err != nil {
			b.Fatal(err)
		}
		defer resp.Body.Close()
		equal(b, "bytes echoed", testbot.Must(io.Copy(io.Discard, resp.Body)), int64(len(body)))
	})
}

// compareMTLS takes turns between three Caddy processes, so that other load hits all alike: one
// with the wrapper and two without. How far those two differ is the noise.
func compareMTLS(b *testing.B, operation func(*rig)) {
	stock, control, wrapped := newRig(b), newRig(b), mtlsRig(b)
	rigs, wall := []*rig{stock, control, wrapped}, map[*rig]time.Duration{}
	for _, r := range rigs {
		r.spawn("https://a.test {\nimport tls\nrespond {http.request.body}\n}")
	}
	for b.Loop() {
		rand.Shuffle(len(rigs), func(i, j int) { rigs[i], rigs[j] = rigs[j], rigs[i] })
		for _, r := range rigs {
			start := time.Now()
			operation(r)
			wall[r] += time.Since(start)
		}
	}
	cpu := map[*rig]time.Duration{}
	for _, r := range rigs {
		cmd := r.process
		r.kill()
		cpu[r] = cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	}
	b.ReportMetric(0, "ns/op")
	for name, took := range map[string]map[*rig]time.Duration{"cpu": cpu, "wall": wall} {
		b.ReportMetric(float64(took[stock].Microseconds())/float64(b.N), name+"-µs/op")
		b.ReportMetric(100*float64(took[wrapped]-took[stock])/float64(took[stock]), name+"-added-%")
		b.ReportMetric(100*float64(took[control]-took[stock])/float64(took[stock]), name+"-noise-%")
	}
}
