package address

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var testProxies = Proxies{
	Headers: []string{"X-Real-Ip", "X-Forwarded-For"},
	Trusts:  netip.MustParsePrefix("10.0.0.0/8").Contains,
}

const testPeer = "198.51.100.1"

func clientOf(header http.Header, peerIsTrusted bool) Client {
	return testProxies.Client(&http.Request{RemoteAddr: "[::ffff:" + testPeer + "]:1234", Header: header}, peerIsTrusted)
}

// naiveClient reads every entry of the header, and then chooses among them.
func naiveClient(lines []string, peerIsTrusted bool) Client {
	var chain []netip.Addr // from the nearest hop to the farthest
	for _, line := range lines {
		for entry := range strings.SplitSeq(line, ",") {
			entry = strings.Trim(entry, " \t")
			addr, err := netip.ParseAddr(entry)
			if withPort, portErr := netip.ParseAddrPort(entry); err != nil && portErr == nil {
				addr = withPort.Addr()
			}
			chain = slices.Insert(chain, 0, addr.Unmap().WithZone(""))
		}
	}
	at := 0
	if peerIsTrusted {
		at = slices.IndexFunc(chain, func(addr netip.Addr) bool { return !testProxies.Trusts(addr) })
	} else {
		chain = slices.Insert(chain, 0, netip.MustParseAddr(testPeer))
	}
	switch {
	case at < 0 || at >= maxHops || !chain[at].IsValid():
		return Client{}
	case at == len(chain)-1:
		return Client{Addr: chain[at]}
	}
	return Client{Addr: chain[at], Forwards: true, Behind: chain[at+1], Origin: chain[len(chain)-1]}
}

func checkClient(t rapid.TB, lines []string, peerIsTrusted bool) {
	want := naiveClient(lines, peerIsTrusted)
	if got := clientOf(http.Header{"X-Forwarded-For": lines}, peerIsTrusted); got != want {
		t.Fatalf("%q gives %+v, want %+v", lines, got, want)
	}
	if len(lines) == 0 {
		return
	}
	const chosen = "203.0.113.5"
	if got := clientOf(http.Header{"X-Real-Ip": lines, "X-Forwarded-For": {chosen}}, peerIsTrusted); got != want {
		t.Fatalf("a second header changes %+v to %+v", want, got)
	}
	// A client writes only to the left of what the proxies add.
	if got := clientOf(http.Header{"X-Forwarded-For": slices.Insert(slices.Clone(lines), 0, chosen)}, peerIsTrusted); want.Addr.IsValid() && got.Addr != want.Addr {
		t.Fatalf("an entry before %q changes the client from %s to %s", lines, want.Addr, got.Addr)
	}
}

func TestClientAgreesWithNaiveVersion(t *testing.T) {
	entry := rapid.SampledFrom([]string{
		"10.0.0.1", " 10.0.0.2\t", "::ffff:10.0.0.3", "10.0.0.4:80", strings.Repeat("10.0.0.5,", 15) + "10.0.0.5",
		"192.0.2.1", " 192.0.2.2:443", "2001:db8::1", "[2001:db8::2]:443", "fe80::1%eth0",
		"", "unknown", "192.0.2", "192.0.2.1 192.0.2.2", `"192.0.2.1"`,
	})
	line := rapid.Map(rapid.SliceOfN(entry, 1, 5), func(entries []string) string { return strings.Join(entries, ",") })
	rapid.Check(t, func(t *rapid.T) {
		checkClient(t, rapid.SliceOfN(line, 0, 3).Draw(t, "lines"), rapid.Bool().Draw(t, "trusted"))
	})
}

func FuzzClient(f *testing.F) {
	f.Add("203.0.113.5, 192.0.2.1\n10.0.0.1", true)
	f.Add("[2001:db8::1]:80,,10.0.0.1", false)
	f.Add("192.0.2.1"+strings.Repeat(",10.0.0.1", maxHops-1), true)
	f.Add("192.0.2.1"+strings.Repeat(",10.0.0.1", maxHops), true)
	f.Fuzz(func(t *testing.T, lines string, peerIsTrusted bool) {
		checkClient(t, strings.Split(lines, "\n"), peerIsTrusted)
	})
}
