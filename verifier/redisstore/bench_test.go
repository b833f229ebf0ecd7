//go:build unix

package redisstore

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkRecord reports this process's CPU time for each nonce, without the server's.
func BenchmarkRecord(b *testing.B) {
	store := open(b, testenv.StartRedis(b).URL())
	var next atomic.Int64
	for _, requests := range []int{1, 16, 256} {
		b.Run(fmt.Sprint("at-once=", requests), func(b *testing.B) {
			b.ReportAllocs()
			start, last := cpuTime(), next.Load()+int64(b.N)
			var running sync.WaitGroup
			for range requests {
				running.Go(func() {
					for i := next.Add(1); i <= last; i = next.Add(1) {
						if err := store.Record(b.Context(), new(once(int(i)))); err != nil {
							b.Error(outcome(err))
						}
					}
				})
			}
			running.Wait()
			b.ReportMetric(float64(cpuTime()-start)/float64(b.N), "cpu-ns/op")
		})
	}
}

// BenchmarkDistantServer offers nonces at a steady rate for two seconds, over TLS with 50 ms of latency.
func BenchmarkDistantServer(b *testing.B) {
	store := open(b, (&proxy{latency: 50 * time.Millisecond}).start(b, testenv.StartRedisTLS(b, ca)))
	next := 0
	for _, rate := range []int{5000, 60_000} {
		b.Run(fmt.Sprint("per-second=", rate), func(b *testing.B) {
			for b.Loop() {
				waits, start := make([]time.Duration, 2*rate), time.Now()
				var recorded atomic.Int64
				var running sync.WaitGroup
				for i := range waits {
					time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / time.Duration(rate))))
					next++
					u := once(next)
					running.Go(func() {
						if store.Record(b.Context(), &u) == nil {
							recorded.Add(1)
						}
						waits[i] = time.Since(u.Now)
					})
				}
				running.Wait()
				slices.Sort(waits)
				b.ReportMetric(100*float64(recorded.Load())/float64(len(waits)), "%-recorded")
				b.ReportMetric(float64(waits[len(waits)/2].Milliseconds()), "p50-ms")
				b.ReportMetric(float64(waits[len(waits)*99/100].Milliseconds()), "p99-ms")
			}
		})
	}
}
