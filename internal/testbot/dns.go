package testbot

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/miekg/dns"
)

// DNS is a DNS server on loopback, over UDP and TCP. It answers NXDOMAIN for names that it was not given.
type DNS struct {
	// Addr is its host and port.
	Addr string
	// Queries counts the queries that it has received.
	Queries atomic.Int64

	servers []*dns.Server
	rcode   atomic.Int64 // of every reply, unless it is RcodeSuccess

	mu      sync.Mutex
	records map[string][]dns.RR
	asked   []string
}

const noReply = -1

// NewDNS starts a server that knows no names.
func NewDNS() *DNS {
	addr := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), uint16(FreePort()))
	d := &DNS{Addr: addr.String(), records: map[string][]dns.RR{}}
	for _, network := range []string{"udp", "tcp"} {
		started := make(chan error, 2)
		server := &dns.Server{Addr: d.Addr, Net: network, Handler: dns.HandlerFunc(d.serve), NotifyStartedFunc: func() { started <- nil }}
		go func() { started <- server.ListenAndServe() }()
		if err := <-started; err != nil {
			panic(err)
		}
		d.servers = append(d.servers, server)
	}
	return d
}

// PTR sets the names of an address.
func (d *DNS) PTR(addr string, names ...string) {
	reverse, err := dns.ReverseAddr(addr)
	if err != nil {
		panic(err)
	}
	var records []dns.RR
	for _, name := range names {
		records = append(records, &dns.PTR{Hdr: recordHeader(reverse, dns.TypePTR), Ptr: dns.Fqdn(name)})
	}
	d.setRecords(reverse, records)
}

// Host sets the addresses of a name.
func (d *DNS) Host(name string, addrs ...string) {
	name = dns.CanonicalName(name)
	var records []dns.RR
	for _, text := range addrs {
		if addr := netip.MustParseAddr(text); addr.Is4() {
			records = append(records, &dns.A{Hdr: recordHeader(name, dns.TypeA), A: addr.AsSlice()})
		} else {
			records = append(records, &dns.AAAA{Hdr: recordHeader(name, dns.TypeAAAA), AAAA: addr.AsSlice()})
		}
	}
	d.setRecords(name, records)
}

// Fail makes it answer SERVFAIL.
func (d *DNS) Fail() { d.rcode.Store(dns.RcodeServerFailure) }

// Refuse makes it answer REFUSED.
func (d *DNS) Refuse() { d.rcode.Store(dns.RcodeRefused) }

// Hang makes it answer nothing.
func (d *DNS) Hang() { d.rcode.Store(noReply) }

// Recover makes it answer from its records again.
func (d *DNS) Recover() { d.rcode.Store(dns.RcodeSuccess) }

// Asked returns the name in each query so far.
func (d *DNS) Asked() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.asked)
}

// Close stops the server.
func (d *DNS) Close() {
	for _, server := range d.servers {
		_ = server.Shutdown() // It fails only if the server has already stopped.
	}
}

func recordHeader(name string, kind uint16) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET, Ttl: 60}
}

func (d *DNS) setRecords(name string, records []dns.RR) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.records[name] = records
}

func (d *DNS) serve(w dns.ResponseWriter, query *dns.Msg) {
	question := query.Question[0]
	d.mu.Lock()
	d.asked = append(d.asked, question.Name)
	records, known := d.records[dns.CanonicalName(question.Name)]
	d.mu.Unlock()
	rcode := int(d.rcode.Load())
	d.Queries.Add(1)

	reply := new(dns.Msg).SetRcode(query, rcode)
	reply.RecursionAvailable = true
	switch {
	case rcode == noReply:
		return
	case rcode == dns.RcodeSuccess && !known:
		reply.Rcode = dns.RcodeNameError
	case rcode == dns.RcodeSuccess:
		reply.Answer = slices.DeleteFunc(slices.Clone(records), func(r dns.RR) bool { return r.Header().Rrtype != question.Qtype })
	}
	if _, udp := w.RemoteAddr().(*net.UDPAddr); udp {
		reply.Truncate(dns.MinMsgSize)
	}
	_ = w.WriteMsg(reply) // The client may have given up.
}
