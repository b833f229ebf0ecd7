package proxy

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"
)

// tlsHandshakeRecord is the first byte that a TLS client sends (RFC 8446, section 5.1).
const tlsHandshakeRecord = 22

// tunnel is a client's connection after its CONNECT.
type tunnel struct {
	net.Conn
	reader io.Reader // It starts with the bytes that were read ahead.
	site   url.URL   // It has only a scheme, a host and a port.
}

func (t *tunnel) Read(p []byte) (int, error) { return t.reader.Read(p) }

// openTunnel answers a CONNECT, and hands the connection back to the server to read requests from.
// The site is not dialled until there is a request, so that a failure can be explained in a response.
func (p *Proxy) openTunnel(w http.ResponseWriter, r *http.Request) {
	site := url.URL{Scheme: "http", Host: r.URL.Host}
	if _, err := strconv.ParseUint(site.Port(), 10, 16); err != nil || site.Hostname() == "" {
		refuse(w, http.StatusBadRequest, "the target of a CONNECT must be like example.com:443")
		return
	}
	conn, buffer, err := http.NewResponseController(w).Hijack()
	if err != nil {
		refuse(w, http.StatusInternalServerError, err.Error())
		return
	}
	first, err := establish(conn, buffer.Reader)
	if err != nil { // Browsers open tunnels that they never use.
		conn.Close()
		return
	}
	t := &tunnel{Conn: conn, reader: io.MultiReader(bytes.NewReader(first), conn), site: site}
	if first[0] != tlsHandshakeRecord { // Browsers tunnel ws:// too, and Node tunnels http://.
		p.tunnels.add(t)
		return
	}
	t.site.Scheme = "https"
	p.tunnels.add(tls.Server(t, p.tls))
}

// establish tells the client that its tunnel is open, and returns the first bytes that it sends.
func establish(conn net.Conn, reader *bufio.Reader) ([]byte, error) {
	if err := conn.SetDeadline(time.Now().Add(headerTimeout)); err != nil {
		return nil, err
	}
	if _, err := io.WriteString(conn, "HTTP/1.1 200 Connection established\r\n\r\n"); err != nil {
		return nil, err
	}
	first := make([]byte, reader.Size())
	n, err := io.ReadAtLeast(reader, first, 1)
	if err != nil {
		return nil, err
	}
	return first[:n], conn.SetDeadline(time.Time{})
}

func tunnelTLS(issuer *issuer) *tls.Config {
	return &tls.Config{
		NextProtos: []string{"h2", "http/1.1"},
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			// A client sends no server name for an IP address.
			return issuer.certificate(cmp.Or(hello.ServerName, hello.Conn.(*tunnel).site.Hostname()))
		},
	}
}

func (p *Proxy) serveInTunnel(w http.ResponseWriter, r *http.Request, t *tunnel) {
	named := url.URL{Host: cmp.Or(r.Host, t.site.Host)}
	switch {
	case r.Method == http.MethodConnect:
		refuse(w, http.StatusBadRequest, "a tunnel cannot hold another CONNECT")
	case !strings.EqualFold(strings.TrimSuffix(named.Hostname(), "."), strings.TrimSuffix(t.site.Hostname(), ".")):
		// The site at the end of the tunnel could use the signature to pose as the bot at the other one.
		refuse(w, http.StatusMisdirectedRequest, fmt.Sprintf("the request is for %s, but its tunnel leads to %s", r.Host, t.site.Host))
	default:
		p.forwarder.forward(w, r, t.site.Scheme, t.site.Host)
	}
}

type tunnelKey struct{}

// withTunnel notes in a connection's context that it is a tunnel, if it is one.
func withTunnel(ctx context.Context, conn net.Conn) context.Context {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	if t, ok := conn.(*tunnel); ok {
		return context.WithValue(ctx, tunnelKey{}, t)
	}
	return ctx
}

func tunnelOf(ctx context.Context) (*tunnel, bool) {
	t, ok := ctx.Value(tunnelKey{}).(*tunnel)
	return t, ok
}

// tunnelListener is a [net.Listener] whose connections are the tunnels.
type tunnelListener struct {
	address net.Addr
	conns   chan net.Conn
	closed  chan struct{}
	once    sync.Once
}

func newTunnelListener(address net.Addr) *tunnelListener {
	return &tunnelListener{address: address, conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (l *tunnelListener) add(conn net.Conn) {
	select {
	case l.conns <- conn:
	case <-l.closed:
		conn.Close()
	}
}

func (l *tunnelListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *tunnelListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *tunnelListener) Addr() net.Addr { return l.address }
