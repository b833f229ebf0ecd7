package integration

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quic-go/quic-go/http3"

	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// mtlsIssueOn certifies bot.test with a key on this curve. Without an issuer it signs itself.
func mtlsIssueOn(curve elliptic.Curve, issuer *testbot.CA) tls.Certificate {
	key, template := testbot.Must(ecdsa.GenerateKey(curve, rand.Reader)), mtlsTemplate("bot.test")
	template.NotAfter = ca.Certificate.NotAfter
	if issuer == nil {
		issuer = &testbot.CA{Certificate: template, Key: key}
	}
	der := testbot.Must(x509.CreateCertificate(rand.Reader, template, issuer.Certificate, key.Public(), issuer.Key))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

func mtlsSelfSigned() tls.Certificate { return mtlsIssueOn(elliptic.P256(), nil) }

func mtlsExpiring(at time.Time) tls.Certificate {
	template := mtlsTemplate("bot.test")
	template.NotAfter = at
	return ca.Issue(template)
}

func mtlsThumbprint(c tls.Certificate) string {
	return testbot.Must(keys.New(c.Leaf.PublicKey)).Thumbprint
}

func TestClientCertVerdicts(t *testing.T) {
	r := mtlsRig(t)
	r.serve(mtlsTrust)
	middle := ca.Issue(&x509.Certificate{Subject: pkix.Name{CommonName: "intermediate"}, IsCA: true, BasicConstraintsValid: true})
	chained := (&testbot.CA{Certificate: middle.Leaf, Key: middle.PrivateKey.(*ecdsa.PrivateKey)}).Issue(mtlsTemplate("bot.test"))
	chained.Certificate = append(chained.Certificate, middle.Leaf.Raw)
	good, bad := mtlsCertificate("bot.test"), placeholders{Status: "invalid", Reason: "bad_certificate"}
	verified := func(c tls.Certificate) placeholders {
		return placeholders{Verified: true, Status: "verified", Name: "crawler", KeyID: mtlsThumbprint(c), Method: "mtls"}
	}

	mtlsBot(good).onEveryProtocol(t, func(t *testing.T, peer mtlsPeer) {
		for name, test := range map[string]struct {
			certificate tls.Certificate
			want        placeholders
		}{
			"good":          {good, verified(good)},
			"intermediate":  {chained, verified(chained)},
			"none":          {tls.Certificate{}, placeholders{Status: "unsigned"}},
			"self-signed":   {mtlsSelfSigned(), bad},
			"another CA":    {testbot.NewCA().Issue(mtlsTemplate("bot.test")), bad},
			"expired":       {mtlsExpiring(time.Now().Add(-time.Minute)), bad},
			"wrongly named": {mtlsCertificate("other.test"), bad},
			"for servers":   {ca.Server("bot.test"), bad},
			"P-521":         {mtlsIssueOn(elliptic.P521(), ca), bad},
		} {
			peer.certificate = test.certificate
			c := peer.client(t, r)
			for _, what := range []string{name, name + ", again"} {
				got := c.verdict(home())
				got.Claimed = "" // Which bot a bad certificate claims depends on how far its check got.
				equal(t, what, got, test.want)
			}
			equal(t, name+": handshakes", c.handshakes.Load(), 1)
			equal(t, name+": certificate requests", c.asked.Load(), 1)
		}
	})
}

func TestClientCertExpiresOnALiveConnection(t *testing.T) {
	r := mtlsRig(t)
	r.serve(mtlsTrust)
	for life := time.Second; ; life *= 2 {
		peer := mtlsBot(mtlsExpiring(time.Now().Add(life)))
		c, expiry := peer.client(t, r), peer.certificate.Leaf.NotAfter
		first := c.verdict(home())
		if time.Now().After(expiry) {
			continue // too late to tell
		}
		equal(t, "before expiry", first.outcome(), "verified")
		time.Sleep(time.Until(expiry) + time.Millisecond)
		c.expect("bad_certificate", home())
		equal(t, "handshakes", c.handshakes.Load(), 1)
		return
	}
}

// Checking a chain allocates for each link, so later requests on a connection show whether it is checked again.
func TestClientCertIsCheckedOncePerConnection(t *testing.T) {
	r := mtlsRig(t)
	r.serve(mtlsTrust)
	allocations := func(intermediates int) float64 {
		issuer, chain := ca, [][]byte(nil)
		for i := range intermediates {
			middle := issuer.Issue(&x509.Certificate{Subject: pkix.Name{CommonName: fmt.Sprint("intermediate ", i)}, IsCA: true, BasicConstraintsValid: true})
			issuer = &testbot.CA{Certificate: middle.Leaf, Key: middle.PrivateKey.(*ecdsa.PrivateKey)}
			chain = slices.Insert(chain, 0, middle.Leaf.Raw)
		}
		certificate := issuer.Issue(mtlsTemplate("bot.test"))
		certificate.Certificate = append(certificate.Certificate, chain...)
		c := mtlsBot(certificate).client(t, r)
		return testing.AllocsPerRun(50, func() { equal(t, "name", c.expect("verified", home()).Name, "crawler") })
	}
	if short, long := allocations(0), allocations(4); long > short+40 {
		t.Errorf("a request takes %v allocations with a long chain, and %v with a short one", long, short)
	}
	equal(t, "name on another connection", mtlsBot(mtlsSelfSigned()).client(t, r).verdict(home()).Name, "")
}

func TestClientCertVerdictStaysWithItsSiteAndConnection(t *testing.T) {
	r := mtlsRig(t)
	site := func(host, options string) string { return strings.Replace(verdictSite(options), "a.test", host, 1) }
	r.load("%s", verdictSite(mtlsTrust)+
		site("b.test", strings.Replace(mtlsTrust, "bot.test", "other.test", 1))+
		site("example.com", "key pinned "+r.write("key.pem", testbot.NewKey().PublicPEM())))

	var wg sync.WaitGroup
	for name, wants := range map[string]map[string]string{
		"bot.test":   {"a.test": "verified", "b.test": "bad_certificate", "example.com": "unsigned"},
		"other.test": {"a.test": "bad_certificate", "b.test": "verified", "example.com": "unsigned"},
	} {
		peer := mtlsBot(mtlsCertificate(name))
		peer.h2 = true
		c := peer.client(t, r)
		c.expect(wants["a.test"], home())
		for range 8 {
			for host, want := range wants {
				req := home()
				req.Host = host
				wg.Go(func() { c.expect(want, req) })
			}
		}
		wg.Wait()
		equal(t, "handshakes", c.handshakes.Load(), 1)
	}
}

func TestClientCertAndSignature(t *testing.T) {
	r, bot := mtlsRig(t), newBot(t)
	r.serve("%sagent signer %s", mtlsTrust, bot.URL)
	good, bad := mtlsBot(mtlsCertificate("bot.test")).client(t, r), mtlsBot(mtlsSelfSigned()).client(t, r)
	for _, c := range []*mtlsClient{good, bad} {
		got := c.expect("verified", bot.Signature().Apply(home()))
		equal(t, "with a valid signature", got.Name+" "+got.Method, "signer signature")
	}
	equal(t, "with a forged signature", good.expect("verified", forged(bot).Apply(home())).Name, "crawler")
	equal(t, "with none", good.expect("verified", home()).Name, "crawler")
	bad.expect("bad_signature", forged(bot).Apply(home()))
	bad.expect("bad_certificate", home())
}

func TestClientCertDenied(t *testing.T) {
	denied, other := mtlsCertificate("bot.test"), mtlsCertificate("bot.test")
	for name, test := range map[string]struct{ site, global, other string }{
		"by name":       {"deny crawler", "", "denied"},
		"by thumbprint": {"deny " + mtlsThumbprint(denied), "", "verified"},
		"on every site": {"", "deny " + mtlsThumbprint(denied), "verified"},
	} {
		t.Run(name, func(t *testing.T) {
			r := mtlsRig(t)
			r.keystoreOpts = test.global
			r.serve("%s", mtlsTrust+test.site)
			equal(t, "name", mtlsBot(denied).client(t, r).expect("denied", home()).Name, "")
			mtlsBot(other).client(t, r).expect(test.other, home())
		})
	}
}

func TestClientCertIsTreatedLikeASignature(t *testing.T) {
	r := mtlsRig(t)
	r.load(`https://a.test {
		import tls
		log
		web_bot_auth {
			%s
			client_cert other {
				ca_file DIR/ca.pem
				san other.test
			}
			require crawler
		}
		@crawler web_bot_auth crawler
		respond @crawler matched
	}`, mtlsTrust)
	equal(t, "admitted", mtlsBot(mtlsCertificate("bot.test")).client(t, r).do(home()).body, "matched")
	for _, certificate := range []tls.Certificate{mtlsCertificate("other.test"), mtlsSelfSigned(), {}} {
		equal(t, "refused", mtlsBot(certificate).client(t, r).do(home()).status, http.StatusForbidden)
	}

	contains(t, r.do(get(fmt.Sprintf("http://127.0.0.1:%d/metrics", r.admin))).body,
		`verdicts_total{name="crawler",reason="",status="verified"} 1`,
		`verdicts_total{name="other",reason="",status="verified"} 1`,
		`verdicts_total{name="crawler",reason="bad_certificate",status="invalid"} 1`)
	eventually(t, "all are logged", func() bool { return r.logCount("handled request") == 4 })
	contains(t, r.log(), `"status":"verified","reason":"","name":"crawler"`, `"method":"mtls"`, `"reason":"bad_certificate"`, "does not chain")
}

func TestClientCertWithCaddysOwnClientAuth(t *testing.T) {
	r := newRig(t)
	r.load("%s", strings.Replace(verdictSite(mtlsTrust), "import tls", "tls DIR/site.pem DIR/site.pem {\nclient_auth {\nmode request\n}\n}", 1))
	for name, want := range map[string]string{"bot.test": "verified", "other.test": "bad_certificate"} {
		for proto, client := range r.protocols() {
			var config *tls.Config
			switch transport := client.Transport.(type) {
			case *http.Transport:
				config = transport.TLSClientConfig
			case *http3.Transport:
				config = transport.TLSClientConfig
			}
			config.Certificates = []tls.Certificate{mtlsCertificate(name)}
			equal(t, proto, r.decode(r.doWith(client, home())).outcome(), want)
		}
	}
}

func TestClientCertConfigErrors(t *testing.T) {
	r := newRig(t)
	r.write("empty.pem", testbot.NewKey().PublicPEM())
	for options, want := range map[string]string{
		"client_cert bot {\nsan bot.test\n}":                 "both ca_file and san are required",
		"client_cert bot {\nca_file DIR/ca.pem\n}":           "both ca_file and san are required",
		strings.Replace(mtlsTrust, "ca.pem", "gone.pem", 1):  "gone.pem",
		strings.Replace(mtlsTrust, "ca.pem", "empty.pem", 1): "found no PEM certificate",
	} {
		contains(t, fmt.Sprint(r.tryLoad(verdictSite(options))), want)
	}
	valid := testbot.Must(adapt(r.caddyfile(verdictSite(mtlsTrust))))
	err := r.loadJSON(bytes.Replace(valid, []byte(`"bot.test"`), []byte(`""`), 1))
	contains(t, fmt.Sprint(err), "a san is empty")
}
