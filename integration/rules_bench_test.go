//go:build unix

package integration

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// BenchmarkLoadThousandSites adapts and loads a Caddyfile of 1,000 sites. It reports the process's CPU
// time, which other work on the machine disturbs less than it does the clock.
func BenchmarkLoadThousandSites(b *testing.B) {
	for _, c := range []struct {
		name, directive string
		reload          bool
	}{
		{"plain", "", false},
		{"whole policy", "web_bot_auth {\n" + wholePolicy + "\n}", false},
		{"reload plain", "", true},
		{"reload with one registry", "web_bot_auth {\nregistry DIR/registry.txt\n}", true},
	} {
		b.Run(c.name, func(b *testing.B) {
			r := newRulesRig(b)
			r.write("robots.txt", []byte("User-agent: *\n"+numberedLines(400, "Disallow: /section-%d/\n")+numberedLines(100, "Disallow: /*?filter%d=\n")))
			r.write("registry.txt", []byte(numberedLines(10_000, "https://127.0.0.1:1/agent-%d\n")))
			caddyfile := r.caddyfile(numberedLines(1000, "http://site-%d.test {\n"+c.directive+"\nreverse_proxy "+r.app+"\n}\n"))
			equal(b, "the first load", r.loadJSON(testbot.Must(adapt(caddyfile))), nil)

			var adapting, loading time.Duration
			for b.Loop() {
				if !c.reload {
					b.StopTimer()
					r.stop()
					b.StartTimer()
				}
				start := ownCPUTime(b)
				config := testbot.Must(adapt(caddyfile))
				adapted := ownCPUTime(b)
				equal(b, "loading", caddy.Load(config, true), nil)
				adapting, loading = adapting+adapted-start, loading+ownCPUTime(b)-adapted
			}
			b.ReportMetric(adapting.Seconds()*1000/float64(b.N), "adapt-cpu-ms/op")
			b.ReportMetric(loading.Seconds()*1000/float64(b.N), "load-cpu-ms/op")
		})
	}
}

func numberedLines(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func ownCPUTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	equal(b, "getrusage", syscall.Getrusage(syscall.RUSAGE_SELF, &usage), nil)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
