package fetch

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"syscall"
	"time"

	"code.dny.dev/ssrf"
	"golang.org/x/net/http/httpproxy"

	"github.com/caddy-web-bot-auth/webbotauth/internal/textfile"
)

const userAgent = "caddy-web-bot-auth (key directory fetcher)"

// client makes the HTTP requests. It does without [http.Client], because a redirect may need another
// transport than the request before it.
type client struct {
	timeout  time.Duration
	roots    func() *x509.CertPool
	proxy    func(*url.URL) (*url.URL, error)
	check    dialCheck
	override http.RoundTripper
}

func newClient(o Options) *client {
	if o.Roots == nil {
		o.Roots = func() *x509.CertPool { return nil }
	}
	return &client{
		timeout: o.Timeout, roots: o.Roots, override: o.Transport,
		proxy: httpproxy.FromEnvironment().ProxyFunc(), check: addressCheck(o.AllowNetworks),
	}
}

// A chooser is who picked the host of a request.
type chooser int

const (
	operator chooser = iota // The host may be anywhere.
	redirect                // The host must be public or in an allowed network.
	stranger                // So must this one, and no proxy is used.
)

// transport serves one request, since a URL is fetched about once a minute at most.
func (c *client) transport(r *http.Request, chosenBy chooser) (http.RoundTripper, error) {
	if c.override != nil {
		return c.override, nil
	}
	proxy, err := c.proxyFor(r, chosenBy)
	if err != nil {
		return nil, err
	}
	// net/http lets a dial outlive its request, so the dial needs timeouts of its own.
	dialer := &net.Dialer{Timeout: c.timeout}
	if proxy == nil && chosenBy != operator {
		dialer.Control = c.check
	}
	return &http.Transport{
		Proxy:                  http.ProxyURL(proxy),
		DialContext:            dialer.DialContext,
		TLSHandshakeTimeout:    c.timeout,
		TLSClientConfig:        &tls.Config{RootCAs: c.roots()},
		MaxResponseHeaderBytes: 32 << 10,
		DisableKeepAlives:      true,
	}, nil
}

// proxyFor returns nil if the request is to go direct.
//
// A proxy hides the host's address from the dial, so the target of a redirect is looked up and checked
// beforehand. DNS may then tell the proxy another address, but such a redirect is always to HTTPS, and
// no request is sent to a server that lacks a certificate for the name. The handshake could still probe
// a port, which is why a stranger's URL gets no proxy.
func (c *client) proxyFor(r *http.Request, chosenBy chooser) (*url.URL, error) {
	if chosenBy == stranger {
		return nil, nil
	}
	proxy, err := c.proxy(r.URL)
	if err != nil || proxy == nil || chosenBy == operator {
		return proxy, err
	}
	addrs, err := net.DefaultResolver.LookupNetIP(r.Context(), "ip", r.URL.Hostname())
	if err != nil {
		return nil, fmt.Errorf("cannot tell whether a redirect leads to a public host, so name the final URL: %w", err)
	}
	for _, addr := range addrs {
		network := "tcp6"
		if addr = addr.Unmap(); addr.Is4() {
			network = "tcp4"
		}
		if err := c.check(network, netip.AddrPortFrom(addr, 443).String(), nil); err != nil {
			return nil, err
		}
	}
	return proxy, nil
}

type dialCheck func(network, address string, _ syscall.RawConn) error

// nat64 holds the addresses that stand for the IPv4 address in their last 32 bits (RFC 6052, section 2.1).
var nat64 = netip.MustParsePrefix("64:ff9b::/96")

// addressCheck runs on the address being dialled, after name resolution, so DNS cannot dodge it.
func addressCheck(allowed []netip.Prefix) dialCheck {
	guard := ssrf.New(ssrf.WithAnyPort(), ssrf.WithAllowedV4Prefixes(allowed...), ssrf.WithAllowedV6Prefixes(allowed...))
	return func(network, address string, conn syscall.RawConn) error {
		if target, err := netip.ParseAddrPort(address); err == nil && nat64.Contains(target.Addr()) {
			return guard.SafeAddr(netip.AddrFrom4([4]byte(target.Addr().AsSlice()[12:])))
		}
		return guard.Safe(network, address, conn)
	}
}

type request struct {
	url, accept        string
	etag, lastModified string // of the cached copy
	chosenBy           chooser
	read               func(io.Reader) ([]byte, error)
	redirects          int
	redirectFix        string
}

// Probe fetches a URL as [Open] would, but returns the answer whatever its status, and the body as it
// was sent. The body is read only if the status is 200.
func Probe[T any](f *Fetcher, kind *Kind[T], url string) (*http.Response, []byte, error) {
	req := kind.request(url)
	req.read = func(r io.Reader) ([]byte, error) { return textfile.ReadBytes(r, kind.Limit) }
	resp, body, err := f.get(req)
	if err != nil {
		return nil, nil, newFetchError(err, url)
	}
	return resp, body, nil
}

// get is one fetch with its redirects, bounded in time, and in size after decompression.
func (c *client) get(req request) (*http.Response, []byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), c.timeout)
	defer cancel()
	resp, body, err := c.follow(ctx, req)
	switch {
	case err == nil:
		return resp, body, nil
	case ctx.Err() != nil:
		return nil, nil, fmt.Errorf("no complete answer within %v", c.timeout)
	case errors.Is(err, ssrf.ErrProhibitedIP):
		return nil, nil, fmt.Errorf("%w; allow_networks would permit it", err)
	}
	return nil, nil, err
}

// follow returns the first answer that is not a redirect which the request may follow.
func (c *client) follow(ctx context.Context, req request) (*http.Response, []byte, error) {
	current, err := url.Parse(req.url)
	if err != nil {
		return nil, nil, err
	}
	for ; ; req.redirects-- {
		resp, body, err := c.exchange(ctx, req, current)
		if err != nil {
			return nil, nil, err
		}
		target := redirectTarget(resp)
		if target == nil || req.redirects == 0 {
			return resp, body, nil
		}
		sameHost := strings.EqualFold(target.Hostname(), current.Hostname())
		// Plain HTTP is only for a source that the operator gave as such, and only on its own host.
		if target.Scheme != "https" && (target.Scheme != current.Scheme || !sameHost) {
			return resp, body, nil
		}
		if !sameHost && req.chosenBy == operator {
			req.chosenBy = redirect
		}
		current = target
	}
}

func (c *client) exchange(ctx context.Context, req request, target *url.URL) (*http.Response, []byte, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, nil, err
	}
	r.Header.Set("Accept", req.accept)
	r.Header.Set("User-Agent", userAgent)
	if req.etag != "" {
		r.Header.Set("If-None-Match", req.etag)
	}
	if req.lastModified != "" {
		r.Header.Set("If-Modified-Since", req.lastModified)
	}
	if target.User != nil {
		password, _ := target.User.Password()
		r.SetBasicAuth(target.User.Username(), password)
	}

	transport, err := c.transport(r, req.chosenBy)
	if err != nil {
		return nil, nil, err
	}
	resp, err := transport.RoundTrip(r)
	if err != nil {
		return nil, nil, err
	}
	defer resp.Body.Close()
	resp.Request = r // a relative Location needs it, and not every transport sets it
	if resp.StatusCode != http.StatusOK {
		return resp, nil, nil
	}
	body, err := req.read(resp.Body)
	return resp, body, err
}

// redirectTarget returns nil if the answer is not a redirect.
func redirectTarget(resp *http.Response) *url.URL {
	if resp.StatusCode/100 != 3 || resp.StatusCode == http.StatusNotModified {
		return nil
	}
	target, _ := resp.Location() // nil if it is missing or unreadable
	return target
}

// refusal is the error for an answer that holds no document.
func (req request) refusal(resp *http.Response) error {
	message := fmt.Sprintf("the answer has status %d, not 200", resp.StatusCode)
	if target := redirectTarget(resp); target != nil {
		message = fmt.Sprintf("redirects to %.300q", hideSecrets(Redact(target.String()), req.url))
		if req.redirectFix != "" {
			message += "; " + req.redirectFix
		}
	}
	return &fetchError{message, retryAfter(resp.Header, time.Now())}
}

// fetchError is why a URL could not be fetched. It keeps only text, as the cause may hold the URL's
// secrets or the peer's whole certificate chain.
type fetchError struct {
	message    string
	retryAfter time.Duration
}

func (e *fetchError) Error() string { return e.message }

func newFetchError(cause error, source string) error {
	if _, ok := errors.AsType[*fetchError](cause); ok {
		return cause
	}
	return &fetchError{message: fmt.Sprintf("%.400s", hideSecrets(cause.Error(), source))}
}
