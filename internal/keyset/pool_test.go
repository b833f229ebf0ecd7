package keyset

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

var noClient netip.Addr

func nthClient(n int) netip.Addr { return netip.AddrFrom4([4]byte{1, 1, byte(n >> 8), byte(n)}) }

func nthHost(n int) string { return fmt.Sprintf("https://bot%d.example", n) }

func (w *world) find(p *Pool, url string, client netip.Addr) error {
	_, err := p.Find(w.t.Context(), testbot.Must(agents.Parse(url)), Query{KeyID: keyA.Thumbprint, Client: client})
	return err
}

// flood makes n lookups at once, and returns how many were not refused as busy.
func (w *world) flood(p *Pool, n int, url func(int) string, client func(int) netip.Addr) int {
	var admitted atomic.Int64
	var lookups sync.WaitGroup
	for i := range n {
		lookups.Go(func() {
			if !errors.Is(w.find(p, url(i), client(i)), ErrBusy) {
				admitted.Add(1)
			}
		})
	}
	lookups.Wait()
	return int(admitted.Load())
}

func TestDiscoveryLimits(t *testing.T) {
	var serial atomic.Uint32
	anyHost := func(int) string { return nthHost(int(serial.Add(1))) }
	oneHost := func(int) string { return fmt.Sprintf("https://bot.example:%d/k", 1000+serial.Add(1)%60_000) }
	anyClient := func(int) netip.Addr { return nthClient(int(serial.Add(1))) }
	oneNetwork := func(i int) netip.Addr { return netip.AddrFrom16([16]byte{0: 0x2a, 15: byte(i)}) }

	for name, test := range map[string]struct {
		url         func(int) string
		client      func(int) netip.Addr
		least, most int
	}{
		"overall": {anyHost, anyClient, 500, 100 + 50*10}, "host": {oneHost, anyClient, 20, 20 + 2*10}, "client": {anyHost, oneNetwork, 20, 20 + 10},
		"unknown client": {anyHost, func(int) netip.Addr { return noClient }, 20, 20 + 10},
	} {
		inWorld(t, func(w *world) {
			p, total := Discovered(w.fetcher), 0
			for start := time.Now(); time.Since(start) < 10*time.Second; time.Sleep(10 * time.Millisecond) {
				admitted := w.flood(p, 40, test.url, test.client)
				if total += admitted; admitted > discovered.MaxFetches {
					w.t.Errorf("%s: %d fetches at once", name, admitted)
				}
			}
			if total < test.least || total > test.most || p.Len() != total || len(w.files) != 0 {
				w.t.Errorf("%s: %d fetches, %d cached, %d stored", name, total, p.Len(), len(w.files))
			}
			if err := w.find(p, "https://bot.example", anyClient(0)); name == "host" && err != nil {
				w.t.Errorf("made-up URLs on a host kept its directory from being fetched: %v", err)
			}
		})
	}
}

func TestFailingPoolAgentsCannotFloodTheLog(t *testing.T) {
	inWorld(t, func(w *world) {
		w.answer(http.StatusNotFound, "")
		if w.flood(Discovered(w.fetcher), 1000, nthHost, nthClient); len(w.log()) != 0 {
			w.t.Errorf("discovery logged %v", w.log())
		}
		if admitted := w.flood(Registered(w.fetcher), 1000, nthHost, nthClient); admitted != registered.MaxFetches || len(w.log()) != 20 {
			w.t.Errorf("%d fetches logged %d lines", admitted, len(w.log()))
		}
	})
}

func TestDiscoveredCacheIsBounded(t *testing.T) {
	for name, test := range map[string]struct {
		body string
		urls int
	}{
		"small sets":  {keyA.JWK(), MaxDiscovered + 2000},
		"padded sets": {keyA.JWK() + strings.Repeat(" ", 250<<10), 400},
		"bad entries": {testbot.Set(append(slices.Repeat([]string{`{"kty":"EC","crv":"` + strings.Repeat("x", 3000) + `"}`}, 63), keyA.JWK())...), 400},
	} {
		inWorld(t, func(w *world) {
			w.answer(http.StatusOK, test.body)
			p, before := Discovered(w.fetcher), testenv.LiveHeap()
			for i := range test.urls {
				if err := w.find(p, nthHost(i), nthClient(i)); err != nil {
					w.t.Fatal(err)
				}
				w.requests = nil
			}
			if n, size := p.Len(), testenv.LiveHeap()-before; n > MaxDiscovered || n >= test.urls || size > MaxDiscoveredBytes {
				w.t.Errorf("%s: %d sets take %d MiB", name, n, size>>20)
			}
			runtime.KeepAlive(p)
		})
	}
}

func TestPoolKeepsSetsInUseFresh(t *testing.T) {
	inWorld(t, func(w *world) {
		p := Registered(w.fetcher)
		for i := range 600 {
			start := time.Now()
			if i%100 == 0 && (w.find(p, botURL.ID, noClient) != nil || (i > 0 && time.Since(start) > 0)) {
				w.t.Fatalf("after %d seconds a lookup failed or waited", i)
			}
			w.fetcher.Maintain()
			time.Sleep(fetch.Tick)
		}
	})
}

// fill looks up n agents one after another.
func (w *world) fill(p *Pool, n int, url func(int) string) {
	w.t.Helper()
	for i := range n {
		if err := w.find(p, url(i), nthClient(i)); err != nil {
			w.t.Fatalf("%s: %v", url(i), err)
		}
	}
}

func TestBackgroundRefreshesLeaveRoomForRequests(t *testing.T) {
	inWorld(t, func(w *world) {
		p := Discovered(w.fetcher)
		w.fill(p, 40, nthHost)
		time.Sleep(time.Minute)
		w.fetcher.Maintain()
		if n := w.fetches() - 40; n == 0 || n > discovered.MaxFetches*3/4 {
			w.t.Errorf("%d ran at once", n)
		}
		if err := w.find(p, botURL.ID, noClient); err != nil {
			w.t.Errorf("a request got %v", err)
		}
	})
}

func TestBackgroundRefreshesGetHalfOfTheRate(t *testing.T) {
	inWorld(t, func(w *world) {
		limits, total := newDiscoveryLimits(), 0
		for i := range 1000 {
			if limits.Allow(testbot.Must(agents.Parse(nthHost(i))), fetch.Demand{Background: true}) {
				total++
			}
			time.Sleep(10 * time.Millisecond)
		}
		if total < 250 || total > 50+25*10 {
			w.t.Errorf("%d fetches in 10 seconds", total)
		}
	})
}
