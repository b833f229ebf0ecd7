package directory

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
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

var noClient netip.Addr

func TestAddressCheck(t *testing.T) {
	allowing := addressCheck([]netip.Prefix{netip.MustParsePrefix("10.1.0.0/16"), netip.MustParsePrefix("fd00:1::/32")})
	passes := func(check dialCheck, host string) bool {
		addr, network := netip.MustParseAddr(host), "tcp6"
		if addr.Is4() {
			network = "tcp4"
		}
		return check(network, netip.AddrPortFrom(addr, 8443).String(), nil) == nil
	}
	for host := range strings.FieldsSeq(`0.0.0.0 127.0.0.1 127.9.9.9 10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 100.127.255.255
		224.0.0.1 255.255.255.255 :: ::1 fe80::1 fe80::1%eth0 fc00::1 fd00:2::1 ff02::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::ffff:169.254.169.254
		64:ff9b::a00:1 2002:a00:1:: 2001::1`) {
		if passes(addressCheck(nil), host) || passes(allowing, host) {
			t.Errorf("%s passes", host)
		}
	}
	for host, public := range map[string]bool{"1.2.3.4": true, "100.128.0.1": true, "2a00::1": true, "10.1.2.3": false, "fd00:1::1": false} {
		if passes(addressCheck(nil), host) != public || !passes(allowing, host) {
			t.Errorf("%s is misjudged", host)
		}
	}
}

func (w *world) find(p *Pool, url string, client netip.Addr) error {
	_, err := p.FindKey(w.t.Context(), w.fetcher, testbot.Must(agents.Parse(url)), Query{KeyID: keyA.Thumbprint, Client: client})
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
	anyHost := func(int) string { return fmt.Sprintf("https://bot%d.example", serial.Add(1)) }
	oneHost := func(int) string { return fmt.Sprintf("https://bot.example:%d/k", 1000+serial.Add(1)) }
	anyClient := func(int) netip.Addr { n := serial.Add(1); return netip.AddrFrom4([4]byte{1, 1, byte(n >> 8), byte(n)}) }
	oneNetwork := func(i int) netip.Addr { return netip.AddrFrom16([16]byte{0: 0x2a, 15: byte(i)}) }

	for name, test := range map[string]struct {
		url         func(int) string
		client      func(int) netip.Addr
		least, most int
	}{
		"overall": {anyHost, anyClient, 500, 100 + 50*10}, "host": {oneHost, anyClient, 20, 20 + 2*10}, "client": {anyHost, oneNetwork, 20, 20 + 10},
		"background": {anyHost, func(int) netip.Addr { return noClient }, 250, 50 + 25*10},
	} {
		inWorld(t, func(w *world) {
			p, total := NewDiscovered(), 0
			for start := time.Now(); time.Since(start) < 10*time.Second; time.Sleep(10 * time.Millisecond) {
				admitted := w.flood(p, 40, test.url, test.client)
				if total += admitted; admitted > maxDiscoveryFetches {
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
		host, client := func(i int) string { return fmt.Sprintf("https://bot%d.example", i) }, func(int) netip.Addr { return noClient }
		if w.flood(NewDiscovered(), 1000, host, client); w.logs.Len() != 0 {
			w.t.Errorf("discovery logged %v", w.logs.All())
		}
		if admitted := w.flood(NewRegistered(), 1000, host, client); admitted != maxRegistryFetches || w.logs.Len() != 20 {
			w.t.Errorf("%d fetches logged %d lines", admitted, w.logs.Len())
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
			p, before := NewDiscovered(), testenv.LiveHeap()
			for i := range test.urls {
				if err := w.find(p, fmt.Sprintf("https://bot%d.example", i), noClient); err != nil {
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
		p := NewRegistered()
		for i := range 600 {
			start := time.Now()
			if i%100 == 0 && (w.find(p, botURL.ID, noClient) != nil || (i > 0 && time.Since(start) > 0)) {
				w.t.Fatalf("after %d seconds a lookup failed or waited", i)
			}
			p.Maintain(w.fetcher)
			time.Sleep(Tick)
		}
	})
}

func TestBackgroundRefreshesLeaveRoomForRequests(t *testing.T) {
	inWorld(t, func(w *world) {
		host := func(i int) string { return fmt.Sprintf("https://bot%d.example", i) }
		if n := w.flood(NewDiscovered(), 40, host, func(int) netip.Addr { return noClient }); n > maxDiscoveryFetches*3/4 {
			w.t.Errorf("%d ran at once", n)
		}
	})
}
