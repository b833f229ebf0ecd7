package keyset

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

func onHost(host string) func(int) string {
	return func(i int) string { return fmt.Sprintf("https://%s/%d", host, i) }
}

// hangingLayouts are the ways in which many agents can hang together.
var hangingLayouts = map[string]func(int) string{
	"one origin": onHost("hang.example"),
	"one host":   func(i int) string { return fmt.Sprintf("https://hang.example:%d", 1000+i) },
	"many hosts": func(i int) string { return fmt.Sprintf("https://hang%d.example", i) },
}

// cache looks up n agents in batches that the limits admit.
func (w *world) cache(p *Pool, n int, url func(int) string) {
	w.t.Helper()
	const batch = 100
	for first := 0; first < n; first += batch {
		if admitted := w.flood(p, batch, func(i int) string { return url(first + i) }, nthClient); admitted != batch {
			w.t.Fatalf("%d of %d were admitted", admitted, batch)
		}
	}
}

// takeSlots leaves n fetches hanging.
func (w *world) takeSlots(p *Pool, n int, url func(int) string) {
	gone, cancel := context.WithCancel(w.t.Context())
	cancel()
	for i := range n {
		_, _ = p.Find(gone, testbot.Must(agents.Parse(url(i))), Query{KeyID: keyA.Thumbprint})
		w.fetches() // lets it ask storage first
	}
}

func TestHangingAgentsDoNotHurtCachedOnes(t *testing.T) {
	for name, hanging := range hangingLayouts {
		inWorld(t, func(w *world) {
			p, healthy := Registered(w.fetcher), onHost("healthy.example")
			w.cache(p, 2000, hanging)
			w.cache(p, 100, healthy)
			w.startHanging()
			for start := time.Now(); time.Since(start) < 150*time.Second; time.Sleep(fetch.Tick) {
				w.fetcher.Maintain()
				before := time.Now()
				if admitted := w.flood(p, 100, healthy, nthClient); admitted != 100 || time.Since(before) > 0 {
					w.t.Fatalf("%s: after %v, %d healthy agents were found in %v", name, before.Sub(start), admitted, time.Since(before))
				}
			}
			if status := p.Sets(healthy(0))[0].Status(); name == "one origin" && time.Now().After(status.FreshUntil) {
				w.t.Errorf("%s: a healthy agent was not refreshed: %+v", name, status.State)
			}
		})
	}
}

func TestOneHostCannotTakeAllSlots(t *testing.T) {
	for layout, url := range map[string]string{"one origin": "https://hang.example:8443", "one host": botURL.ID} {
		inWorld(t, func(w *world) {
			p := Registered(w.fetcher)
			w.startHanging()
			w.takeSlots(p, 1000, hangingLayouts[layout])
			if err := w.find(p, url, noClient); errors.Is(err, ErrBusy) {
				w.t.Errorf("%s: %s found no slot", layout, url)
			}
		})
	}
}

func TestRestartNeedsNoFetchSlots(t *testing.T) {
	for name, downtime := range map[string]time.Duration{"fresh": 0, "stale": time.Hour} {
		inWorld(t, func(w *world) {
			w.cache(Registered(w.fetcher), 1000, nthHost)
			time.Sleep(downtime)
			w.restart()
			p := Registered(w.fetcher)
			w.startHanging()
			w.takeSlots(p, registered.MaxFetches, hangingLayouts["many hosts"])
			start := time.Now()
			if admitted := w.flood(p, 1000, nthHost, nthClient); admitted != 1000 || time.Since(start) > 0 {
				w.t.Errorf("%s: %d stored agents were found in %v", name, admitted, time.Since(start))
			}
		})
	}
}

func TestCopyWithoutASlotIsUsedNoLongerThanInAnOutage(t *testing.T) {
	inWorld(t, func(w *world) {
		p := Registered(w.fetcher)
		w.fill(p, 2, nthHost)
		w.publish(keyB)
		w.startHanging()
		time.Sleep(time.Hour)
		w.takeSlots(p, registered.MaxFetches, hangingLayouts["many hosts"])
		if err := w.find(p, nthHost(0), noClient); err != nil {
			w.t.Errorf("without a slot: %v", err)
		}
		for range 8 {
			w.fetcher.Maintain()
			time.Sleep(fetch.Tick)
		}
		if err := w.find(p, nthHost(0), noClient); !errors.Is(err, ErrUnknownKey) {
			w.t.Errorf("once slots were free, the withdrawn key gave %v", err)
		}

		time.Sleep(maxStale)
		w.takeSlots(p, registered.MaxFetches, hangingLayouts["many hosts"])
		if err := w.find(p, nthHost(1), noClient); !errors.Is(err, ErrBusy) {
			w.t.Errorf("a copy that is too old gave %v", err)
		}
	})
}

func TestRefreshFailsUnlessItFetched(t *testing.T) {
	inWorld(t, func(w *world) {
		p := Registered(w.fetcher)
		w.fill(p, 1, nthHost)
		w.expect(keyA, nil, latency)
		w.startHanging()
		w.takeSlots(p, registered.MaxFetches, hangingLayouts["many hosts"])
		if err := p.Sets(nthHost(0) + agents.WellKnownPath)[0].Refresh(w.t.Context()); !errors.Is(err, fetch.ErrBusy) {
			w.t.Errorf("without a slot: %v", err)
		}

		w.restart()
		w.answer(http.StatusBadGateway, "")
		if err := w.set.Refresh(w.t.Context()); err == nil || !w.set.Status().Usable {
			w.t.Errorf("with only a stored copy: %v, %+v", err, w.set.Status())
		}
	})
}

func TestClientCannotReviveAWithdrawnKeyThroughItsOwnLimit(t *testing.T) {
	inWorld(t, func(w *world) {
		p, thief := Discovered(w.fetcher), nthClient(1)
		w.fill(p, 1, onHost("bot.example"))
		w.publish(keyB)
		time.Sleep(time.Hour)
		w.flood(p, 30, nthHost, func(int) netip.Addr { return thief })
		if err := w.find(p, "https://bot.example/0", thief); !errors.Is(err, ErrBusy) {
			w.t.Errorf("got %v", err)
		}
	})
}
