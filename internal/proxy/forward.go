package proxy

import (
	"crypto/tls"
	"io"
	"log"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/caddy-web-bot-auth/webbotauth/signer"
)

const (
	// connectTimeout bounds the dial to a site, and then the handshake. A response may take any time.
	connectTimeout = 30 * time.Second
	// flushInterval is how long part of a response of known length may wait for more. Parts of other
	// responses, such as server-sent events, do not wait at all.
	flushInterval = 50 * time.Millisecond
)

// forwarder signs requests and sends them to their sites.
type forwarder struct {
	sites    *http.Transport
	signed   map[string]http.RoundTripper // There is one for each scheme.
	keyID    string
	header   http.Header
	buffers  bufferPool
	logger   *slog.Logger
	errorLog *log.Logger
}

func newForwarder(config Config) (*forwarder, error) {
	secure, err := signer.New(config.Signing)
	if err != nil {
		return nil, err
	}
	// Both schemes have the same @authority. Without @scheme, whoever overheard a request to
	// http://example.com could use its signature at https://example.com.
	config.Signing.Components = append(slices.Clip(config.Signing.Components), "@scheme")
	plain, err := signer.New(config.Signing)
	if err != nil {
		return nil, err
	}
	// Proxy stays nil, as HTTPS_PROXY in this environment is likely to name this very proxy.
	sites := &http.Transport{
		DialContext:           (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSClientConfig:       &tls.Config{RootCAs: config.Roots},
		TLSHandshakeTimeout:   connectTimeout,
		ForceAttemptHTTP2:     true,
		HTTP2:                 &http.HTTP2Config{SendPingTimeout: connectTimeout},
		DisableCompression:    true, // Otherwise net/http adds Accept-Encoding.
		ExpectContinueTimeout: time.Second,
		IdleConnTimeout:       idleTimeout,
		MaxIdleConns:          512,
		MaxIdleConnsPerHost:   64,
	}
	return &forwarder{
		sites: sites, signed: map[string]http.RoundTripper{"https": secure.Transport(sites), "http": plain.Transport(sites)},
		keyID: secure.KeyID(), header: config.Header,
		logger: config.Logger, errorLog: slog.NewLogLogger(config.Logger.Handler(), slog.LevelWarn),
	}, nil
}

// forward sends r to the site at scheme://host, and copies the response to w.
func (f *forwarder) forward(w http.ResponseWriter, r *http.Request, scheme, host string) {
	var body upload
	proxy := httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = scheme, host
			keepAsSent(r)
			dropUnsignedUpgrade(r.Out.Header)
			r.Out.Header.Del("Signature-Key") // The signer replaces the other fields of a client's own signature.
			maps.Copy(r.Out.Header, f.header)
			body.watch(r.Out)
		},
		ModifyResponse: func(resp *http.Response) error {
			forbidHalfClose(resp)
			w.Header()["Content-Type"] = nil // This keeps net/http from guessing a type if the site gave none.
			if r.ProtoMajor > 1 || !body.unfinished.Load() {
				return nil
			}
			// The site has answered while the upload goes on. It may never read the rest, and then
			// net/http cannot take another request from this connection.
			w.Header().Set("Connection", "close")
			return http.NewResponseController(w).EnableFullDuplex()
		},
		Transport: f.signed[scheme], FlushInterval: flushInterval, BufferPool: &f.buffers,
		ErrorHandler: f.fail, ErrorLog: f.errorLog,
	}
	proxy.ServeHTTP(w, r)
}

// forbidHalfClose hides the CloseWrite method of a WebSocket's connection to its site. With it,
// ReverseProxy would keep both connections after the client has left, for as long as the site liked.
func forbidHalfClose(resp *http.Response) {
	if conn, ok := resp.Body.(io.ReadWriteCloser); ok {
		resp.Body = struct{ io.ReadWriteCloser }{conn}
	}
}

// upload is a request's body that knows whether it has been read to its end.
type upload struct {
	io.ReadCloser
	unfinished atomic.Bool
}

func (u *upload) watch(r *http.Request) {
	if r.Body != nil {
		u.unfinished.Store(true)
		u.ReadCloser, r.Body = r.Body, u
	}
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	if err == io.EOF {
		u.unfinished.Store(false)
	}
	return n, err
}

// notInPath matches the characters that net/url does not take in an encoded path.
var notInPath = regexp.MustCompile(`[^\w.~!$&'()*+,;=:@/%[\]-]+`)

// keepAsSent undoes the changes that suit a reverse proxy, but not one that acts for the client.
func keepAsSent(r *httputil.ProxyRequest) {
	r.Out.URL.RawQuery = r.In.URL.RawQuery
	// net/url would turn /a%2Fb|c into /a/b%7Cc. It would take an opaque path that starts with // for
	// a host, so in that one the offending characters are escaped instead.
	if path := r.In.URL.RawPath; strings.HasPrefix(path, "//") {
		r.Out.URL.RawPath = notInPath.ReplaceAllStringFunc(path, url.PathEscape)
	} else {
		r.Out.URL.Opaque = path
	}
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, ok := r.In.Header[name]; ok && !httpguts.HeaderValuesContainsToken(r.In.Header["Connection"], name) {
			r.Out.Header[name] = values
		}
	}
}

// dropUnsignedUpgrade declines any upgrade but to a WebSocket. After one to h2c, which curl --http2
// offers, further requests would pass unsigned.
func dropUnsignedUpgrade(header http.Header) {
	if !strings.EqualFold(header.Get("Upgrade"), "websocket") {
		header.Del("Upgrade")
		header.Del("Connection")
	}
}

// bufferPool saves allocating a buffer to copy each response with.
type bufferPool struct{ pool sync.Pool }

type copyBuffer = [32 << 10]byte

func (p *bufferPool) Get() []byte {
	if buffer, ok := p.pool.Get().(*copyBuffer); ok {
		return buffer[:]
	}
	return new(copyBuffer)[:]
}

func (p *bufferPool) Put(buffer []byte) { p.pool.Put((*copyBuffer)(buffer)) }
