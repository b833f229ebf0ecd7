package address

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Ranges is a set of addresses. It never changes, so it is safe for concurrent use, and nil is empty.
type Ranges struct {
	// outermost is sorted, and none of its prefixes contains another. A trie would be a little
	// quicker, but whoever publishes a list could make it take sixty times the list's size.
	outermost []netip.Prefix
	distinct  int
	skipped   string
}

// NewRanges returns the set of addresses in any of the prefixes.
func NewRanges(prefixes []netip.Prefix) *Ranges {
	sorted := make([]netip.Prefix, len(prefixes))
	for i, prefix := range prefixes {
		sorted[i] = plainPrefix(prefix)
	}
	slices.SortFunc(sorted, netip.Prefix.Compare)
	sorted = slices.Compact(sorted)

	r := &Ranges{distinct: len(sorted)}
	for _, prefix := range sorted {
		if last := len(r.outermost) - 1; last < 0 || !r.outermost[last].Contains(prefix.Addr()) {
			r.outermost = append(r.outermost, prefix)
		}
	}
	return r
}

// Contains reports whether addr is in the set. An IPv4-mapped address counts as its IPv4 form.
func (r *Ranges) Contains(addr netip.Addr) bool {
	if r == nil {
		return false
	}
	addr = plain(addr)
	i, isFirst := slices.BinarySearchFunc(r.outermost, addr, func(p netip.Prefix, addr netip.Addr) int { return p.Addr().Compare(addr) })
	return isFirst || (i > 0 && r.outermost[i-1].Contains(addr))
}

// Len returns the number of distinct prefixes.
func (r *Ranges) Len() int {
	if r == nil {
		return 0
	}
	return r.distinct
}

// Skipped describes the entries of the list that were left out. It is empty if there were none.
func (r *Ranges) Skipped() string {
	if r == nil {
		return ""
	}
	return r.skipped
}

// ParsePrefix reads an address or a CIDR range.
func ParsePrefix(text string) (netip.Prefix, error) {
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return plainPrefix(prefix), nil
	}
	host, _, hasLength := strings.Cut(text, "/")
	addr, err := netip.ParseAddr(host)
	if err != nil || addr.Zone() != "" {
		return netip.Prefix{}, fmt.Errorf("%.60q is not an address or a CIDR range, such as 192.0.2.0/24", text)
	}
	if hasLength {
		return netip.Prefix{}, fmt.Errorf("%.60q needs a prefix length from 0 to %d", text, addr.BitLen())
	}
	return plainPrefix(netip.PrefixFrom(addr, addr.BitLen())), nil
}

// plainPrefix clears the host bits, and turns an IPv4-mapped prefix into its IPv4 form.
func plainPrefix(prefix netip.Prefix) netip.Prefix {
	if prefix = prefix.Masked(); prefix.Addr().Is4In6() {
		return netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	return prefix
}
