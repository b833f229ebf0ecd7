package integration

import (
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestCrawlerFlood(t *testing.T) { floodWithClaims(t, 2_000) }

func TestCrawlerFloodInFull(t *testing.T) {
	slow(t)
	floodWithClaims(t, 100_000)
}

func floodWithClaims(t *testing.T, addresses int64) {
	s := newCrawlSite(t)
	s.spawn(verdictSite(s.ownGooglebot()))
	var waits []time.Duration
	honest := func() {
		start := time.Now()
		s.gives("unsigned", asFirefox, unproved)
		s.gives("address", asGooglebot, onTheList)
		s.gives("dns", asGooglebot, inDNS)
		waits = append(waits, time.Since(start))
	}
	var sent atomic.Int64
	// fake claims Googlebot from the next address in 198.18.0.0/15, which is set aside for benchmarks.
	fake := func() {
		n := sent.Add(1)
		got := s.verdict(crawl(asGooglebot, netip.AddrFrom4([4]byte{198, 18 + byte(n>>16), byte(n >> 8), byte(n)}).String()))
		if got.Reason != "impostor" && got.Reason != "addresses_unavailable" {
			t.Errorf("a fake got %+v", got)
		}
	}
	heap := func() float64 {
		s.client.CloseIdleConnections()
		s.askAdmin("GET", "/debug/pprof/heap?gc=1")
		return s.series("go_memstats_heap_alloc_bytes")
	}
	honest()
	heapBefore, queriesBefore, start := heap(), s.dns.Queries.Load(), time.Now()

	// More fakes wait for a silent DNS server than there may be lookups at once.
	s.dns.Hang()
	stop := during(honest)
	concurrently(140, func(int) string { fake(); return "" })
	stop()
	slices.Sort(waits)
	if median := waits[len(waits)/2]; len(waits) < 3 || median > time.Second {
		t.Errorf("honest requests waited with the fakes: %d rounds, with a median of %s", len(waits), median)
	}

	s.dns.Recover()
	stop = during(honest)
	concurrently(16, func(int) string {
		for sent.Load() < addresses && !t.Failed() {
			fake()
		}
		return ""
	})
	stop()

	queries, elapsed := s.dns.Queries.Load()-queriesBefore, time.Since(start)
	grown := heap() - heapBefore
	t.Logf("%d addresses in %s: %d queries, and %.1f MiB more heap", sent.Load(), elapsed, queries, grown/(1<<20))
	if most := 200 + int64(100*elapsed.Seconds()); queries > most {
		t.Errorf("%d queries are over the limit of %d", queries, most)
	}
	if grown > 24<<20 {
		t.Error("the heap grew by more than the DNS cache and the open connections can take")
	}
	equal(t, "lookups of the proved address", strings.Count(strings.Join(s.dns.Asked(), " "), "googlebot.com"), 1)
	equal(t, "fetches", s.lists.Fetches.Load(), 1)
}
