package integration

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	utls "github.com/refraction-networking/utls"
	"golang.org/x/net/http2"
)

// mtlsFlag is the data of a tls_flags extension with only flag 80 set.
var mtlsFlag = []byte{11, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}

// mtlsPeer describes a TLS client that, unlike crypto/tls, can send the flag.
type mtlsPeer struct {
	tls12, h2   bool
	flags       []byte // nil for no extension
	certificate tls.Certificate
	sessions    utls.ClientSessionCache
	// anyServer is for certificates that Caddy issues itself.
	anyServer bool
	// wrap may change what goes over the wire.
	wrap func(net.Conn) net.Conn
}

func mtlsBot(certificate tls.Certificate) mtlsPeer {
	return mtlsPeer{flags: mtlsFlag, certificate: certificate}
}

// mtlsCertificate is the rig's CA's client certificate for a name.
func mtlsCertificate(name string) tls.Certificate { return ca.Issue(mtlsTemplate(name)) }

func mtlsTemplate(name string) *x509.Certificate {
	return &x509.Certificate{DNSNames: []string{name}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
}

// onEveryProtocol runs test with TLS 1.2 and 1.3, and HTTP/1.1 and HTTP/2.
func (p mtlsPeer) onEveryProtocol(t *testing.T, test func(*testing.T, mtlsPeer)) {
	for _, p.tls12 = range []bool{true, false} {
		for _, p.h2 = range []bool{false, true} {
			t.Run(tls.VersionName(p.version())+" "+p.alpn(), func(t *testing.T) { test(t, p) })
		}
	}
}

func (p mtlsPeer) version() uint16 {
	if p.tls12 {
		return tls.VersionTLS12
	}
	return tls.VersionTLS13
}

func (p mtlsPeer) alpn() string {
	if p.h2 {
		return "h2"
	}
	return "http/1.1"
}

// hello has no key share for P-384, so a server that insists on that must send a HelloRetryRequest.
func (p mtlsPeer) hello() *utls.ClientHelloSpec {
	extensions := []utls.TLSExtension{
		&utls.SNIExtension{},
		&utls.SupportedVersionsExtension{Versions: []uint16{p.version()}},
		&utls.ALPNExtension{AlpnProtocols: []string{p.alpn()}},
		&utls.SupportedCurvesExtension{Curves: []utls.CurveID{utls.X25519, utls.CurveP256, utls.CurveP384}},
		&utls.SupportedPointsExtension{SupportedPoints: []byte{0}},
		&utls.SignatureAlgorithmsExtension{SupportedSignatureAlgorithms: []utls.SignatureScheme{utls.ECDSAWithP256AndSHA256}},
		&utls.KeyShareExtension{KeyShares: []utls.KeyShare{{Group: utls.X25519}}},
		&utls.ExtendedMasterSecretExtension{},
	}
	if p.flags != nil {
		extensions = append(extensions, &utls.GenericExtension{Id: 0xfe01, Data: p.flags})
	}
	if p.sessions != nil {
		extensions = append(extensions, &utls.SessionTicketExtension{},
			&utls.PSKKeyExchangeModesExtension{Modes: []uint8{utls.PskModeDHE}}, &utls.UtlsPreSharedKeyExtension{})
	}
	return &utls.ClientHelloSpec{
		CipherSuites: []uint16{utls.TLS_AES_128_GCM_SHA256, utls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256},
		Extensions:   extensions,
	}
}

// mtlsClient is a peer's HTTP client, and what its handshakes saw.
type mtlsClient struct {
	*http.Client
	rig *rig
	t   testing.TB

	handshakes, asked, resumed atomic.Int32
}

func (p mtlsPeer) client(t testing.TB, r *rig) *mtlsClient {
	c := &mtlsClient{Client: &http.Client{Timeout: time.Minute}, rig: r, t: t}
	dial := func(ctx context.Context, _, address string) (net.Conn, error) { return c.dial(ctx, p, address) }
	c.Transport = &http.Transport{DialTLSContext: dial}
	if p.h2 {
		//nolint:staticcheck // net/http speaks HTTP/2 only over a crypto/tls connection
		c.Transport = &http2.Transport{DialTLSContext: func(ctx context.Context, network, address string, _ *tls.Config) (net.Conn, error) {
			return dial(ctx, network, address)
		}}
	}
	t.Cleanup(c.CloseIdleConnections)
	return c
}

func (c *mtlsClient) dial(ctx context.Context, p mtlsPeer, address string) (net.Conn, error) {
	raw, err := c.rig.mtlsDial(ctx)
	if err != nil {
		return nil, err
	}
	if p.wrap != nil {
		raw = p.wrap(raw)
	}
	conn := utls.UClient(raw, &utls.Config{
		ServerName: strings.TrimSuffix(address, ":443"), RootCAs: ca.Pool(), InsecureSkipVerify: p.anyServer,
		ClientSessionCache: p.sessions, OmitEmptyPsk: true,
		GetClientCertificate: func(*utls.CertificateRequestInfo) (*utls.Certificate, error) {
			c.asked.Add(1)
			return &utls.Certificate{Certificate: p.certificate.Certificate, PrivateKey: p.certificate.PrivateKey}, nil
		},
	}, utls.HelloCustom)
	if err = conn.ApplyPreset(p.hello()); err == nil {
		err = conn.HandshakeContext(ctx)
	}
	if err != nil {
		raw.Close()
		return nil, err
	}
	state := conn.ConnectionState()
	equal(c.t, "TLS version", state.Version, p.version())
	equal(c.t, "ALPN", state.NegotiatedProtocol, p.alpn())
	c.handshakes.Add(1)
	if state.DidResume {
		c.resumed.Add(1)
	}
	return conn, nil
}

func (r *rig) mtlsDial(ctx context.Context) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", fmt.Sprint("127.0.0.1:", r.https))
}

func (c *mtlsClient) do(req *http.Request) reply {
	c.t.Helper()
	return (&rig{t: c.t}).doWith(c.Client, req)
}

func (c *mtlsClient) verdict(req *http.Request) placeholders {
	c.t.Helper()
	return (&rig{t: c.t}).decode(c.do(req))
}

func (c *mtlsClient) expect(want string, req *http.Request) placeholders {
	c.t.Helper()
	return (&rig{t: c.t, client: c.Client}).expect(want, req)
}

// expectRefusal checks that no response comes at all.
func (c *mtlsClient) expectRefusal(req *http.Request) {
	c.t.Helper()
	if resp, err := c.Do(req); err == nil {
		resp.Body.Close()
		c.t.Errorf("%s answered %s", req.URL, resp.Status)
	}
}

// mtlsRewriter changes a connection's first write, which is the ClientHello.
type mtlsRewriter struct {
	net.Conn
	rewrite func(hello []byte) []byte
}

func mtlsRewrite(rewrite func(hello []byte) []byte) func(net.Conn) net.Conn {
	return func(c net.Conn) net.Conn { return &mtlsRewriter{c, rewrite} }
}

func (c *mtlsRewriter) Write(p []byte) (int, error) {
	if c.rewrite == nil {
		return c.Conn.Write(p)
	}
	_, err := c.Conn.Write(c.rewrite(p))
	c.rewrite = nil
	return len(p), err
}

// mtlsTrust is the handler option that trusts mtlsCertificate("bot.test") as "crawler".
const mtlsTrust = "client_cert crawler {\nca_file DIR/ca.pem\nsan bot.test\n}\n"

func mtlsWrappers(wrappers string) string {
	return "servers {\nlistener_wrappers {\n" + wrappers + "\n}\n}"
}

// mtlsRig is a rig whose servers have the wrapper.
func mtlsRig(t testing.TB) *rig {
	r := newRig(t)
	r.global = mtlsWrappers("request_mtls\ntls")
	return r
}
