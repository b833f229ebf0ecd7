package address

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/miekg/dns"
)

// maxNames is how many of an address's names under the suffixes are resolved. Real crawlers have one or two.
const maxNames = 4

// A nameSource answers DNS queries for rooted names. If no record exists, it returns neither records nor an error.
type nameSource interface {
	names(ctx context.Context, addr netip.Addr) ([]string, error)
	addresses(ctx context.Context, name string, ipv6 bool) ([]netip.Addr, error)
}

// lookup asks each source in turn until one answers. Each gets an equal part of the time that is left.
func lookup(sources []nameSource, addr netip.Addr, suffixes []string) Answer {
	deadline := time.Now().Add(lookupTimeout)
	for i, source := range sources {
		ctx, cancel := context.WithTimeout(context.Background(), time.Until(deadline)/time.Duration(len(sources)-i))
		answer := forwardConfirm(ctx, source, addr, suffixes)
		cancel()
		if answer != Unknown {
			return answer
		}
	}
	return Unknown
}

// forwardConfirm checks that one PTR name is under a suffix, and that the same name resolves to the
// address. Whoever holds an address chooses its PTR names, so no other name is ever resolved.
func forwardConfirm(ctx context.Context, source nameSource, addr netip.Addr, suffixes []string) Answer {
	names, err := source.names(ctx, addr)
	if err != nil {
		return Unknown
	}
	answer := No
	names = slices.DeleteFunc(names, func(name string) bool { return !under(name, suffixes) })
	if len(names) > maxNames {
		names, answer = names[:maxNames], Unknown
	}
	for _, name := range names {
		addrs, err := source.addresses(ctx, name, addr.Is6())
		if err != nil {
			answer = Unknown
			continue
		}
		if slices.ContainsFunc(addrs, func(a netip.Addr) bool { return plain(a) == addr }) {
			return Yes
		}
	}
	return answer
}

// system asks the servers that the operating system names.
type system struct{ resolver *net.Resolver }

func (s system) names(ctx context.Context, addr netip.Addr) ([]string, error) {
	names, err := s.resolver.LookupAddr(ctx, addr.String())
	// LookupAddr returns the well-formed names, with an error if there were others too.
	if names != nil || notFound(err) {
		return names, nil
	}
	return nil, err
}

func (s system) addresses(ctx context.Context, name string, ipv6 bool) ([]netip.Addr, error) {
	network := "ip4"
	if ipv6 {
		network = "ip6"
	}
	addrs, err := s.resolver.LookupNetIP(ctx, network, name)
	if notFound(err) {
		return nil, nil
	}
	return addrs, err
}

func notFound(err error) bool {
	dnsErr, ok := errors.AsType[*net.DNSError](err)
	return ok && dnsErr.IsNotFound
}

// A server is the host and port of a recursive resolver. Unlike a [net.Resolver], it answers
// whatever the machine's hosts file and resolver settings say.
type server string

func parseServer(text string) (server, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return server(netip.AddrPortFrom(addr, 53).String()), nil
	}
	host, port, err := net.SplitHostPort(text)
	if err != nil || host == "" || strings.ContainsAny(host, "/ ") {
		return "", fmt.Errorf("resolver %.80q is not a host and port, such as 192.0.2.53:53", text)
	}
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return "", fmt.Errorf("resolver %.80q needs a port from 1 to 65535", text)
	}
	return server(text), nil
}

func (s server) names(ctx context.Context, addr netip.Addr) (names []string, err error) {
	reverse, err := dns.ReverseAddr(addr.String())
	if err != nil {
		return nil, err
	}
	records, err := s.ask(ctx, reverse, dns.TypePTR)
	for _, record := range records {
		if ptr, ok := record.(*dns.PTR); ok {
			names = append(names, ptr.Ptr)
		}
	}
	return names, err
}

func (s server) addresses(ctx context.Context, name string, ipv6 bool) (addrs []netip.Addr, err error) {
	kind := dns.TypeA
	if ipv6 {
		kind = dns.TypeAAAA
	}
	records, err := s.ask(ctx, name, kind)
	for _, record := range records {
		var ip net.IP
		switch record := record.(type) {
		case *dns.A:
			ip = record.A
		case *dns.AAAA:
			ip = record.AAAA
		}
		if addr, ok := netip.AddrFromSlice(ip); ok {
			addrs = append(addrs, addr)
		}
	}
	return addrs, err
}

func (s server) ask(ctx context.Context, name string, kind uint16) ([]dns.RR, error) {
	const unfragmented = 1232
	query := new(dns.Msg).SetQuestion(name, kind).SetEdns0(unfragmented, false)
	reply, _, err := new(dns.Client).ExchangeContext(ctx, query, string(s))
	if reply != nil && reply.Truncated {
		reply, _, err = (&dns.Client{Net: "tcp"}).ExchangeContext(ctx, query, string(s))
	}
	switch {
	case err != nil:
		return nil, err
	case !reply.Response || len(reply.Question) != 1 || !strings.EqualFold(reply.Question[0].Name, name):
		return nil, fmt.Errorf("%s did not answer the question", s)
	case reply.Rcode == dns.RcodeNameError:
		return nil, nil
	case reply.Rcode != dns.RcodeSuccess:
		return nil, fmt.Errorf("%s answered %s", s, dns.RcodeToString[reply.Rcode])
	case len(reply.Answer) == 0 && !reply.Authoritative && !reply.RecursionAvailable:
		// This is a referral, which does not say that the record is missing.
		return nil, fmt.Errorf("%s is not a recursive resolver", s)
	}
	return reply.Answer, nil
}
