// Package proxy is an HTTP proxy that signs every request as a bot. It ends CONNECT tunnels itself,
// with certificates from a local [CA], so that it can sign HTTPS requests too.
package proxy

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/signer"
)

const (
	// headerTimeout is how long a client may take to start a handshake or to send a request's header.
	headerTimeout = time.Minute
	// idleTimeout is how long an unused connection is kept, on either side.
	idleTimeout = 90 * time.Second
	// gracePeriod is how long requests under way may go on after the proxy is told to stop.
	gracePeriod = 5 * time.Second
)

// ErrNeedsPassword is the error for an address that other machines can reach, without a password.
var ErrNeedsPassword = errors.New("whoever reaches the proxy signs as your bot, so any address but loopback needs a password")

// Config describes a proxy. Address, Signing, CA and Logger are required.
type Config struct {
	// Address is the host and port to listen on.
	Address string
	// Password, if set, must be in each client's Proxy-Authorization, with any user name.
	Password string
	// Signing says how to sign the requests. Those to http:// URLs also cover @scheme.
	Signing signer.Config
	// Header is set on each request before it is signed, in place of the client's values.
	Header http.Header
	// CA certifies the proxy to its clients.
	CA *CA
	// Roots verify the sites' certificates. Nil stands for the system's.
	Roots *x509.CertPool
	// Logger is told of failed requests and handshakes.
	Logger *slog.Logger
}

// Proxy is a proxy that listens.
type Proxy struct {
	config    Config
	listener  *net.TCPListener
	tunnels   *tunnelListener
	tls       *tls.Config
	forwarder *forwarder
}

// Listen opens the proxy's port. The caller must go on to [Proxy.Serve].
func Listen(config Config) (*Proxy, error) {
	address, err := net.ResolveTCPAddr("tcp", config.Address)
	if err != nil {
		return nil, fmt.Errorf("the address to listen on must be like 127.0.0.1:8080: %w", err)
	}
	if !address.IP.IsLoopback() && config.Password == "" {
		return nil, fmt.Errorf("%s: %w", config.Address, ErrNeedsPassword)
	}
	forwarder, err := newForwarder(config)
	if err != nil {
		return nil, err
	}
	issuer, err := newIssuer(config.CA)
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, err
	}
	return &Proxy{
		config: config, listener: listener, tunnels: newTunnelListener(listener.Addr()),
		tls: tunnelTLS(issuer), forwarder: forwarder,
	}, nil
}

// Addr returns the address that the proxy listens on.
func (p *Proxy) Addr() *net.TCPAddr { return p.listener.Addr().(*net.TCPAddr) }

// KeyID returns the thumbprint of the key that the proxy signs with.
func (p *Proxy) KeyID() string { return p.forwarder.keyID }

// Serve answers clients until ctx ends. It then gives the requests under way a few seconds to finish.
func (p *Proxy) Serve(ctx context.Context) error {
	// Ending this context closes the WebSockets, which an http.Server does not keep track of.
	requests, endRequests := context.WithCancel(context.WithoutCancel(ctx))
	defer endRequests()
	defer p.forwarder.sites.CloseIdleConnections()

	server := &http.Server{
		Handler:                      http.HandlerFunc(p.route),
		BaseContext:                  func(net.Listener) context.Context { return requests },
		ConnContext:                  withTunnel,
		ReadHeaderTimeout:            headerTimeout,
		IdleTimeout:                  idleTimeout,
		ErrorLog:                     p.forwarder.errorLog,
		DisableGeneralOptionsHandler: true,
	}
	defer server.Close()
	failed := make(chan error, 2)
	go func() { failed <- server.Serve(p.listener) }()
	go func() { failed <- server.Serve(p.tunnels) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	grace, cancel := context.WithTimeout(requests, gracePeriod)
	defer cancel()
	if err := server.Shutdown(grace); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return nil
}

// route decides what becomes of each request, whether it came to the port or through a tunnel.
func (p *Proxy) route(w http.ResponseWriter, r *http.Request) {
	if t, ok := tunnelOf(r.Context()); ok { // Its CONNECT had the password.
		p.serveInTunnel(w, r, t)
		return
	}
	switch {
	case r.Method != http.MethodConnect && !namesSite(r):
		// Any web page can make a browser send such a request to a loopback port. It is also what
		// arrives when the proxy is asked for its own address, so there can be no loop.
		refuse(w, http.StatusBadRequest, "this is a proxy for http:// and https:// URLs, not a site; set it as your client's proxy")
	case !p.hasPassword(r):
		w.Header().Set("Proxy-Authenticate", `Basic realm="web-bot-auth proxy", charset="UTF-8"`)
		refuse(w, http.StatusProxyAuthRequired, "the proxy password is missing or wrong")
	case r.Method == http.MethodConnect:
		p.openTunnel(w, r)
	default:
		p.forwarder.forward(w, r, r.URL.Scheme, r.URL.Host)
	}
}

// namesSite reports whether the target is a whole URL, as in a request to a proxy (RFC 9112, section 3.2.2).
func namesSite(r *http.Request) bool {
	return (r.URL.Scheme == "http" || r.URL.Scheme == "https") && r.URL.Hostname() != ""
}

func (p *Proxy) hasPassword(r *http.Request) bool {
	if p.config.Password == "" {
		return true
	}
	// net/http reads Basic credentials only from Authorization.
	credentials := http.Request{Header: http.Header{"Authorization": r.Header["Proxy-Authorization"]}}
	_, password, _ := credentials.BasicAuth()
	// Comparing hashes keeps the password's length out of the timing too.
	got, want := sha256.Sum256([]byte(password)), sha256.Sum256([]byte(p.config.Password))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1
}
