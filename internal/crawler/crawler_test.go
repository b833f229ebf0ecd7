package crawler

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/address"
	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

const (
	listed, unlisted = "203.0.113.5", "198.51.100.9"
	day              = 24 * time.Hour
	// Each fetch takes this long, so that a test can tell whether a request waited for one.
	fetchTime = time.Second
)

// publisher is a crawler and the host of its list, on synctest's clock.
type publisher struct {
	t       *testing.T
	crawler Crawler
	fetcher *fetch.Fetcher

	mu                 sync.Mutex
	list, cacheControl string // an empty list stands for an outage
	fetches            int
}

func withPublisher(t *testing.T, cacheControl string, test func(*publisher)) {
	synctest.Test(t, func(t *testing.T) {
		p := &publisher{t: t, list: listed, cacheControl: cacheControl}
		p.fetcher = fetch.NewFetcher(fetch.Options{Transport: p})
		p.crawler.Lists = []*List{testbot.Must(OpenList(p.fetcher, "https://bot.test/list.txt", day))}
		test(p)
		time.Sleep(fetchTime)
	})
}

func (p *publisher) RoundTrip(r *http.Request) (*http.Response, error) {
	time.Sleep(fetchTime)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fetches++
	if p.list == "" {
		return nil, errors.New("the host is down")
	}
	header := http.Header{"Cache-Control": {p.cacheControl}}
	return &http.Response{StatusCode: http.StatusOK, Header: header, Body: io.NopCloser(strings.NewReader(p.list)), Request: r}, nil
}

func (p *publisher) publish(list string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.list = list
}

func (p *publisher) expectFetches(want int) {
	p.t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fetches != want {
		p.t.Errorf("the list was fetched %d times, want %d", p.fetches, want)
	}
}

// run lets time pass while the fetcher does its background work.
func (p *publisher) run(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); synctest.Wait() {
		p.fetcher.Maintain()
		time.Sleep(min(time.Until(end), 5*time.Second))
	}
}

// expect checks the reason for a request from addr, which is empty for a proved one, and how long it waited.
func (p *publisher) expect(addr string, want reason.Reason, wait time.Duration) {
	p.t.Helper()
	start := time.Now()
	evidence, failure := p.crawler.Prove(p.t.Context(), address.Client{Addr: netip.MustParseAddr(addr)})
	if failure.Reason != want || (evidence == Listed) != (want == "") || time.Since(start) != wait {
		p.t.Errorf("%s: got evidence %d and %+v after %s, want %q after %s", addr, evidence, failure, time.Since(start), want, wait)
	}
}

func TestListOverAnHourOldAccusesNobody(t *testing.T) {
	withPublisher(t, "max-age=86400", func(p *publisher) {
		p.expect(listed, "", fetchTime)
		p.run(59 * time.Minute)
		p.expect(unlisted, reason.Impostor, 0)
		p.expectFetches(1)

		const added = "192.0.2.7"
		p.publish(listed + "\n" + added)
		p.run(2 * time.Minute)
		p.expect(listed, "", 0)
		p.expect(added, reason.AddressesUnavailable, 0)
		p.expect(unlisted, reason.AddressesUnavailable, 0)
		p.run(2 * fetchTime)
		p.expect(added, "", 0)
		p.expect(unlisted, reason.Impostor, 0)
		p.expectFetches(2)
	})
}

func TestListIsFreshFromAnHourToADay(t *testing.T) {
	for cacheControl, fresh := range map[string]time.Duration{"": time.Hour, "no-store": time.Hour, "max-age=31536000": day} {
		withPublisher(t, cacheControl, func(p *publisher) {
			p.expect(listed, "", fetchTime)
			p.publish(unlisted)
			p.run(fresh * 3 / 4)
			p.expect(listed, "", 0)
			p.run(fresh / 4)
			p.expect(unlisted, "", 0)
			p.expectFetches(2)
		})
	}
}

func TestFailingListProvesForSevenDays(t *testing.T) {
	// A list is no longer retried in the background once its bot has stayed away for a day.
	for _, pause := range []time.Duration{12 * time.Hour, 84 * time.Hour} {
		withPublisher(t, "", func(p *publisher) {
			p.expect(listed, "", fetchTime)
			p.publish("")
			for range 7 * day / pause {
				p.run(pause)
				p.expect(listed, "", 0)
				p.expect(unlisted, reason.AddressesUnavailable, 0)
			}
			p.run(time.Hour + time.Minute)
			p.expect(listed, reason.AddressesUnavailable, 0)

			p.publish(listed)
			p.run(6 * time.Minute)
			p.expect(listed, "", 0)
			p.expect(unlisted, reason.Impostor, 0)
		})
	}
}

func TestOnlyTheFirstRequestWaitsForAListThatNeverLoads(t *testing.T) {
	withPublisher(t, "", func(p *publisher) {
		p.publish("")
		p.expect(listed, reason.AddressesUnavailable, fetchTime)
		time.Sleep(time.Minute)
		p.expect(listed, reason.AddressesUnavailable, 0)
	})
}

func TestListThatExpiredUnusedIsFetchedBeforeItProves(t *testing.T) {
	withPublisher(t, "", func(p *publisher) {
		p.expect(listed, "", fetchTime)
		p.run(2 * day)
		p.publish(unlisted)
		p.expect(listed, reason.Impostor, fetchTime)
	})
}

func TestClientCannotTakeAllLookupsByNamingAddresses(t *testing.T) {
	dns := testbot.NewDNS()
	defer dns.Close()
	c := Crawler{Suffixes: []string{"bot.test"}, Resolver: testbot.Must(address.NewResolver([]string{dns.Addr}))}
	start := time.Now()
	for i := range 250 {
		behind := netip.MustParseAddr(fmt.Sprint("192.0.2.", i))
		c.Prove(t.Context(), address.Client{Addr: netip.MustParseAddr(unlisted), Forwards: true, Behind: behind})
	}
	if queries, most := dns.Queries.Load(), 30+int64(5*time.Since(start).Seconds()); queries < 30 || queries > most {
		t.Errorf("one client caused %d queries, want 30 to %d", queries, most)
	}
}
