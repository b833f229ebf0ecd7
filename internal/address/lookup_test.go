package address

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

var (
	googlebot = []string{"googlebot.com"}
	crawler   = netip.MustParseAddr("192.0.2.1")
)

func startDNS(t *testing.T) *testbot.DNS {
	d := testbot.NewDNS()
	t.Cleanup(d.Close)
	return d
}

func resolverFor(t *testing.T, servers ...string) *Resolver {
	r, err := NewResolver(servers)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// eachSource runs a test with a configured server, and with Go's resolver dialing the same server.
func eachSource(t *testing.T, name string, test func(*testing.T, *testbot.DNS, *Resolver)) {
	t.Run(name+"/server", func(t *testing.T) {
		t.Parallel()
		d := startDNS(t)
		test(t, d, resolverFor(t, d.Addr))
	})
	t.Run(name+"/system", func(t *testing.T) {
		t.Parallel()
		d := startDNS(t)
		dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, d.Addr)
		}
		sources := []nameSource{system{&net.Resolver{PreferGo: true, Dial: dial}}}
		test(t, d, newResolver(func(addr netip.Addr, suffixes []string) Answer { return lookup(sources, addr, suffixes) }))
	})
}

func numbered(format string, n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprintf(format, i))
	}
	return names
}

func TestForwardConfirmedReverseDNS(t *testing.T) {
	const v4, v6, good, other = "192.0.2.1", "2001:db8::1", "crawl.googlebot.com", "host.example.net"
	for _, c := range []struct {
		name, client string
		ptr          []string
		want         Answer
		forward      int // queries
	}{
		{"a name that resolves back", v4, []string{good}, Yes, 1},
		{"letter case", v4, []string{"Crawl.GoogleBot.COM"}, Yes, 1},
		{"IPv6, with A and AAAA records", v6, []string{good}, Yes, 1},
		{"IPv4-mapped", "::ffff:" + v4, []string{good}, Yes, 1},
		{"only the second name is under the suffix", v4, []string{other, good}, Yes, 1},
		{"only the second name resolves", v4, []string{"gone.googlebot.com", good}, Yes, 2},
		{"a malformed name beside a good one", v4, []string{`a\ b.example.net`, good}, Yes, 1},
		{"more names than UDP carries", v4, append(numbered("host-%d.example.net", 300), good), Yes, 1},
		{"no PTR", v4, nil, No, 0},
		{"an empty PTR answer", v4, []string{}, No, 0},
		{"a name that does not resolve", v4, []string{"gone.googlebot.com"}, No, 1},
		{"a name with another address", "192.0.2.2", []string{good}, No, 1},
		{"a name with no address of the family", v6, []string{"v4.googlebot.com"}, No, 1},
		{"one name is under the suffix and another resolves", v4, []string{"gone.googlebot.com", other}, No, 1},
		{"evilgooglebot.com", v4, []string{"crawl.evilgooglebot.com"}, No, 0},
		{"googleusercontent.com", v4, []string{"1.bc.googleusercontent.com"}, No, 0},
		{"the suffix in the middle", v4, []string{"googlebot.com.example.net"}, No, 0},
		{"too many names under the suffix", v4, numbered("fake-%d.googlebot.com", 300), Unknown, maxNames},
	} {
		eachSource(t, c.name, func(t *testing.T, d *testbot.DNS, r *Resolver) {
			for _, name := range []string{good, other, "crawl.evilgooglebot.com", "1.bc.googleusercontent.com", "googlebot.com.example.net"} {
				d.Host(name, "192.0.2.9", v4, v6)
			}
			d.Host("v4.googlebot.com", v4)
			if c.ptr != nil {
				d.PTR(c.client, c.ptr...)
			}
			for range 2 {
				if got := r.confirmOwn(t.Context(), netip.MustParseAddr(c.client), googlebot); got != c.want {
					t.Errorf("got %s, want %s", got, c.want)
				}
			}
			forward := slices.DeleteFunc(d.Asked(), func(name string) bool { return strings.HasSuffix(name, ".arpa.") })
			if len(forward) != c.forward || slices.ContainsFunc(forward, func(name string) bool { return !under(name, googlebot) }) {
				t.Errorf("resolved %q, want %d names under the suffix", forward, c.forward)
			}
		})
	}
}

func publishCrawler(d *testbot.DNS) {
	d.PTR(crawler.String(), "crawl.googlebot.com")
	d.Host("crawl.googlebot.com", crawler.String())
}

func TestEscapedDotEndsNoLabel(t *testing.T) {
	eachSource(t, "PTR", func(t *testing.T, d *testbot.DNS, r *Resolver) {
		d.PTR(crawler.String(), `evil\.googlebot.com`)
		d.Host(`evil\.googlebot.com`, crawler.String())
		if r.confirmOwn(t.Context(), crawler, googlebot) == Yes {
			t.Error("a name directly under com verified")
		}
	})
}

func TestOutageIsUnknown(t *testing.T) {
	for name, outage := range map[string]func(*testbot.DNS){"SERVFAIL": (*testbot.DNS).Fail, "REFUSED": (*testbot.DNS).Refuse, "timeout": (*testbot.DNS).Hang} {
		eachSource(t, name, func(t *testing.T, d *testbot.DNS, r *Resolver) {
			publishCrawler(d)
			outage(d)
			if got := r.confirmOwn(t.Context(), crawler, googlebot); got != Unknown || d.Queries.Load() == 0 {
				t.Errorf("got %s after %d queries", got, d.Queries.Load())
			}
		})
	}
}

// failsAfterPTR lets only the reverse query succeed.
type failsAfterPTR struct {
	server
	dns *testbot.DNS
}

func (f failsAfterPTR) names(ctx context.Context, addr netip.Addr) ([]string, error) {
	defer f.dns.Fail()
	return f.server.names(ctx, addr)
}

func TestFailedForwardQueryIsUnknown(t *testing.T) {
	d := startDNS(t)
	publishCrawler(d)
	if got := lookup([]nameSource{failsAfterPTR{server(d.Addr), d}}, crawler, googlebot); got != Unknown || d.Queries.Load() != 2 {
		t.Errorf("got %s after %d queries", got, d.Queries.Load())
	}
}

func TestServersAreAskedInOrder(t *testing.T) {
	t.Parallel()
	failing, hanging, working, spare := startDNS(t), startDNS(t), startDNS(t), startDNS(t)
	failing.Fail()
	hanging.Hang()
	publishCrawler(working)
	if got := resolverFor(t, failing.Addr, hanging.Addr, working.Addr).confirmOwn(t.Context(), crawler, googlebot); got != Yes {
		t.Errorf("got %s from the third server", got)
	}
	if got := resolverFor(t, working.Addr, spare.Addr).confirmOwn(t.Context(), crawler.Next(), googlebot); got != No || spare.Queries.Load() > 0 {
		t.Errorf("got %s, and the spare server got %d queries", got, spare.Queries.Load())
	}
}

func TestConfiguredServerOverridesTheHostsFile(t *testing.T) {
	d := startDNS(t)
	d.PTR("127.0.0.1", "crawl.googlebot.com")
	d.Host("crawl.googlebot.com", "127.0.0.1")
	if got := resolverFor(t, d.Addr).confirmOwn(t.Context(), netip.MustParseAddr("127.0.0.1"), googlebot); got != Yes {
		t.Errorf("got %s", got)
	}
}

func TestFloodStaysWithinTheQueryLimit(t *testing.T) {
	d := startDNS(t)
	publishCrawler(d)
	r := resolverFor(t, d.Addr)
	r.confirmOwn(t.Context(), crawler, googlebot)
	for addr := range flood("2001:db8:%x:%x::1", 100_000) {
		r.confirmOwn(t.Context(), addr, googlebot)
	}
	queries := d.Queries.Load()
	if allowed := 1 + lookupBurst + lookupsPerSecond*int64(1+r.now()/time.Second); queries < lookupBurst || queries > allowed {
		t.Errorf("%d queries, want %d to %d", queries, lookupBurst, allowed)
	}
	if got := r.confirmOwn(t.Context(), crawler, googlebot); got != Yes {
		t.Errorf("got %s for the proved crawler", got)
	}
}

func TestParseServer(t *testing.T) {
	for text, want := range map[string]server{
		"192.0.2.53:5353": "192.0.2.53:5353", "192.0.2.53": "192.0.2.53:53", "2001:db8::53": "[2001:db8::53]:53", "unbound:53": "unbound:53",
		"": "", "unbound": "", ":53": "", "192.0.2.53:0": "", "192.0.2.53:65536": "", "tls://192.0.2.53": "", "udp/192.0.2.53:53": "",
	} {
		if got, err := parseServer(text); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}
