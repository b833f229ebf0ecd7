package directory

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"syscall"
	"time"

	"code.dny.dev/ssrf"
	"go.uber.org/zap"
	"golang.org/x/net/http/httpproxy"
	"golang.org/x/time/rate"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/textfile"
)

// DefaultTimeout bounds one fetch, from the dial to the last byte.
const DefaultTimeout = 5 * time.Second

const userAgent = "caddy-web-bot-auth (key directory fetcher)"

// Options configure a [Fetcher]. The zero value works.
type Options struct {
	// Roots are the trusted certificate authorities; nil means the system's.
	Roots *x509.CertPool
	// AllowNetworks are the non-public ranges that the agents of a [Pool] may be in.
	AllowNetworks []netip.Prefix
	// Timeout defaults to [DefaultTimeout].
	Timeout time.Duration
	// Storage keeps documents through a restart; nil keeps nothing.
	Storage Storage
	Logger  *zap.Logger
	// Observe, if set, is told the outcome of each fetch: "ok", "not_modified" or "failed".
	Observe func(outcome string)
	// Transport, if set, carries all fetches in place of the network, with no address check.
	Transport http.RoundTripper
}

// Fetcher is one config's access to the network, storage and log.
type Fetcher struct {
	open, guarded http.RoundTripper // not clients, so that no redirect is ever followed
	policy        string
	timeout       time.Duration
	storage       Storage
	logger        *zap.Logger
	observe       func(outcome string)

	storageProblem rate.Sometimes
}

// NewFetcher does no I/O, and the Fetcher holds nothing that needs closing.
func NewFetcher(o Options) *Fetcher {
	if o.Timeout == 0 {
		o.Timeout = DefaultTimeout
	}
	if o.Logger == nil {
		o.Logger = zap.NewNop()
	}
	if o.Observe == nil {
		o.Observe = func(string) {}
	}
	f := &Fetcher{
		open: o.Transport, guarded: o.Transport, policy: fmt.Sprint("public", o.AllowNetworks),
		timeout: o.Timeout, storage: o.Storage, logger: o.Logger, observe: o.Observe,
		storageProblem: rate.Sometimes{Interval: time.Hour},
	}
	if o.Transport == nil {
		proxy := httpproxy.FromEnvironment().ProxyFunc()
		open := newTransport(o, nil)
		open.Proxy = func(r *http.Request) (*url.URL, error) { return proxy(r.URL) }
		// No proxy for the others: the check would see the proxy's address, not the directory's.
		f.open, f.guarded = open, newTransport(o, addressCheck(o.AllowNetworks))
	}
	return f
}

// Policy names the addresses that a [Pool] may reach. Fetchers may share a pool only if theirs are equal.
func (f *Fetcher) Policy() string { return f.policy }

type dialCheck func(network, address string, _ syscall.RawConn) error

// addressCheck runs on the address being dialled, after name resolution, so DNS cannot dodge it.
func addressCheck(allowed []netip.Prefix) dialCheck {
	return ssrf.New(ssrf.WithAnyPort(), ssrf.WithAllowedV4Prefixes(allowed...), ssrf.WithAllowedV6Prefixes(allowed...)).Safe
}

func newTransport(o Options, check dialCheck) *http.Transport {
	return &http.Transport{
		// net/http lets a dial outlive its request, so the dial needs timeouts of its own.
		DialContext:            (&net.Dialer{Timeout: o.Timeout, Control: check}).DialContext,
		TLSHandshakeTimeout:    o.Timeout,
		TLSClientConfig:        &tls.Config{RootCAs: o.Roots},
		MaxResponseHeaderBytes: 32 << 10,
		DisableKeepAlives:      true, // a URL is fetched about once a minute at most
	}
}

type request struct {
	accept      string
	limit       int64
	redirectFix string
}

// response is a fetched document with what HTTP caching needs. The exported fields are stored.
type response struct {
	Body       []byte      `json:"body"`
	Header     http.Header `json:"header"`
	Fetched    time.Time   `json:"fetched"`
	FreshUntil time.Time   `json:"fresh_until"`

	unchanged bool // the answer was 304
	restored  bool // it came from storage
}

// keptHeaders are the fields that a response keeps. A 304 updates those that it carries.
var keptHeaders = []string{"Cache-Control", "Content-Type", "Etag", "Expires", "Last-Modified"}

// maxKeptHeaderBytes keeps a directory from filling the cache through its header.
const maxKeptHeaderBytes = 512

// typeHint explains a body that did not parse, if it was a web page.
func (r *response) typeHint() string {
	if strings.HasPrefix(r.Header.Get("Content-Type"), "text/html") {
		return "the answer is an HTML page: "
	}
	return ""
}

type statusError struct {
	message    string
	retryAfter time.Duration
}

func (e *statusError) Error() string { return e.message }

// get fetches source, revalidating cached if that has a validator.
func (f *Fetcher) get(source string, req request, guarded bool, cached response) (response, error) {
	if !agents.IsURL(source) {
		body, err := textfile.Read(source, req.limit)
		now := time.Now()
		return response{Body: body, Fetched: now, FreshUntil: now.Add(minFreshness)}, err
	}

	header := http.Header{}
	for validator, condition := range map[string]string{"Etag": "If-None-Match", "Last-Modified": "If-Modified-Since"} {
		if value := cached.Header.Get(validator); value != "" {
			header.Set(condition, value)
		}
	}
	conditional := len(header) > 0
	started := time.Now()
	resp, body, err := f.exchange(source, req, guarded, header) //nolint:bodyclose // exchange has closed it
	if err == nil {
		body, err = textfile.Decode(body)
	}
	if err != nil {
		return response{}, err
	}

	next := response{Body: body, Header: http.Header{}, Fetched: started}
	if resp.StatusCode == http.StatusNotModified && conditional {
		next.Body, next.Header, next.unchanged = cached.Body, cached.Header.Clone(), true
	} else if resp.StatusCode != http.StatusOK {
		return response{}, refusal(resp, req)
	}
	for _, name := range keptHeaders {
		if value := strings.Join(resp.Header[name], ", "); value != "" {
			next.Header.Set(name, strings.Clone(value[:min(len(value), maxKeptHeaderBytes)]))
		}
	}
	next.FreshUntil = started.Add(freshness(next.Header, resp.Header, time.Now()))
	return next, nil
}

// Probe fetches a key set as a verifier would, and returns the answer whatever its status. The
// body is read only if that is 200.
func (f *Fetcher) Probe(url agents.URL) (*http.Response, []byte, error) {
	return f.exchange(url.String(), keySetRequest(url.String()), false, http.Header{})
}

// exchange is one round trip, bounded in time and in size after decoding.
func (f *Fetcher) exchange(url string, req request, guarded bool, header http.Header) (resp *http.Response, body []byte, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), f.timeout)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, nil, err
	}
	r.Header = header
	r.Header.Set("Accept", req.accept)
	r.Header.Set("User-Agent", userAgent)

	transport := f.open
	if guarded {
		transport = f.guarded
	}
	if resp, err = transport.RoundTrip(r); err == nil {
		defer resp.Body.Close()
		if resp.StatusCode == http.StatusOK {
			body, err = textfile.ReadBytes(resp.Body, req.limit)
		}
	}
	switch {
	case err == nil:
		return resp, body, nil
	case ctx.Err() != nil:
		return nil, nil, fmt.Errorf("no complete answer within %v", f.timeout)
	case errors.Is(err, ssrf.ErrProhibitedIP):
		return nil, nil, fmt.Errorf("%.300s; allow_networks would permit it", err.Error())
	}
	// Only the text is kept: a TLS error holds the peer's whole certificate chain.
	return nil, nil, fmt.Errorf("%.300s", err.Error())
}

func refusal(resp *http.Response, req request) error {
	message := fmt.Sprintf("the answer has status %d, not 200", resp.StatusCode)
	if target, err := resp.Location(); err == nil && resp.StatusCode/100 == 3 {
		message = fmt.Sprintf("redirects to %.300q; %s", target, req.redirectFix)
	}
	return &statusError{message, retryAfter(resp.Header, time.Now())}
}
