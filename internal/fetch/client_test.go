package fetch

import (
	"net/netip"
	"strings"
	"testing"
)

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
		64:ff9b::a00:1 64:ff9b::7f00:1 64:ff9b::a9fe:a9fe 64:ff9b:1::102:304 2002:a00:1:: 2001::1`) {
		if passes(addressCheck(nil), host) || passes(allowing, host) {
			t.Errorf("%s passes", host)
		}
	}
	for host, public := range map[string]bool{
		"1.2.3.4": true, "100.128.0.1": true, "2a00::1": true, "10.1.2.3": false, "fd00:1::1": false,
		"64:ff9b::1.2.3.4": true, "64:ff9b::10.1.2.3": false,
	} {
		if passes(addressCheck(nil), host) != public || !passes(allowing, host) {
			t.Errorf("%s is misjudged", host)
		}
	}
}
