package crawler

import (
	"net/netip"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/address"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

func TestListThatJustFailedAccusesNobody(t *testing.T) {
	withPublisher(t, "", func(p *publisher) {
		p.expect(unlisted, reason.Impostor, fetchTime)
		p.publish("")
		time.Sleep(time.Minute)
		if err := p.crawler.Lists[0].Refresh(p.t.Context()); err == nil {
			p.t.Fatal("the list was fetched during an outage")
		}
		p.expect(unlisted, reason.AddressesUnavailable, 0)
	})
}

func TestWideRangeInAFetchedListProvesNobody(t *testing.T) {
	withPublisher(t, "", func(p *publisher) {
		p.publish(listed + "\n0.0.0.0/0\n10.0.0.0/24")
		p.expect(listed, "", fetchTime)
		p.expect(unlisted, reason.Impostor, 0)
		p.expect("10.0.0.1", reason.UnknownClient, 0)
	})
}

func TestDNSOutageAccusesNobody(t *testing.T) {
	dns := testbot.NewDNS()
	defer dns.Close()
	c := Crawler{Suffixes: []string{"bot.test"}, Resolver: testbot.Must(address.NewResolver([]string{dns.Addr}))}
	expect := func(addr, behind string, want reason.Reason) {
		t.Helper()
		client := address.Client{Addr: netip.MustParseAddr(addr)}
		client.Behind, _ = netip.ParseAddr(behind) // It may be empty.
		if _, failure := c.Prove(t.Context(), client); failure.Reason != want {
			t.Errorf("%s for %q: got %+v, want %s", addr, behind, failure, want)
		}
	}
	expect(unlisted, "", reason.Impostor)
	dns.Fail()
	expect(unlisted, "192.0.2.1", reason.AddressesUnavailable)
	expect("192.0.2.2", "", reason.AddressesUnavailable)

	// A request that DNS has failed once does not ask, and wait, again.
	before := dns.Queries.Load()
	expect("192.0.2.3", "192.0.2.4", reason.AddressesUnavailable)
	if queries := dns.Queries.Load() - before; queries != 1 {
		t.Errorf("the request made %d queries, want 1", queries)
	}
}
