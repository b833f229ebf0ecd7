package clientcert

import (
	"crypto"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

type chain = []*x509.Certificate

var (
	root = testbot.NewCA()
	now  = time.Now().Truncate(time.Second)
)

// leaf issues a certificate for bot.test.
func leaf(ca *testbot.CA, template x509.Certificate) *x509.Certificate {
	template.DNSNames = []string{"bot.test"}
	return ca.Issue(&template).Leaf
}

func intermediate(template x509.Certificate) *testbot.CA {
	template.Subject, template.BasicConstraintsValid = pkix.Name{CommonName: "intermediate"}, true
	issued := root.Issue(&template)
	return &testbot.CA{Certificate: issued.Leaf, Key: issued.PrivateKey.(crypto.Signer)}
}

// through returns the chain of a leaf under an intermediate.
func through(template x509.Certificate) chain {
	ca := intermediate(template)
	return chain{leaf(ca, x509.Certificate{NotBefore: now, NotAfter: now.Add(2 * time.Hour)}), ca.Certificate}
}

func bot(name string, ca *testbot.CA, sans ...string) Bot {
	return Bot{Name: name, Roots: ca.Pool(), SANs: sans}
}

func TestChains(t *testing.T) {
	client, server := []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	past, future, other := now.Add(-time.Hour), now.Add(time.Hour), testbot.NewCA()
	for name, test := range map[string]struct {
		peer chain
		want string
	}{
		"for clients":              {chain{leaf(root, x509.Certificate{ExtKeyUsage: client, KeyUsage: x509.KeyUsageDigitalSignature})}, ""},
		"for any use":              {chain{leaf(root, x509.Certificate{})}, ""},
		"for servers":              {chain{leaf(root, x509.Certificate{ExtKeyUsage: server})}, "not for client authentication"},
		"not for signing":          {chain{leaf(root, x509.Certificate{KeyUsage: x509.KeyUsageKeyAgreement})}, "not for client authentication"},
		"expired":                  {chain{leaf(root, x509.Certificate{NotAfter: past})}, "expired"},
		"not yet valid":            {chain{leaf(root, x509.Certificate{NotBefore: future, NotAfter: future})}, "not yet valid"},
		"brings its own root":      {chain{leaf(other, x509.Certificate{}), other.Certificate}, "does not chain"},
		"good one in second place": {chain{leaf(other, x509.Certificate{}), leaf(root, x509.Certificate{})}, "does not chain"},
		"intermediate":             {through(x509.Certificate{IsCA: true}), ""},
		"intermediate not sent":    {through(x509.Certificate{IsCA: true})[:1], "does not chain"},
		"intermediate is no CA":    {through(x509.Certificate{}), "does not chain"},
		"intermediate expired":     {through(x509.Certificate{IsCA: true, NotAfter: past}), "expired"},
		"intermediate for servers": {through(x509.Certificate{IsCA: true, ExtKeyUsage: server}), "not for client authentication"},
		"name constraint":          {through(x509.Certificate{IsCA: true, PermittedDNSDomains: []string{"other.test"}}), "does not chain"},
	} {
		match, err := Verify([]Bot{bot("bot", root, "bot.test")}, test.peer, now)
		if (err == nil) != (test.want == "") || (err != nil && !strings.Contains(err.Error(), test.want)) || match.Bot.Name != "bot" {
			t.Errorf("%s: got %+v, %v; want %q", name, match, err, test.want)
		}
	}
}

func TestMatchEndsWithTheFirstExpiry(t *testing.T) {
	for _, life := range []time.Duration{time.Hour, 3 * time.Hour} {
		peer := through(x509.Certificate{IsCA: true, NotAfter: now.Add(life)})
		match, err := Verify([]Bot{bot("bot", root, "bot.test")}, peer, now)
		if want := now.Add(min(life, 2*time.Hour)); err != nil || !match.Until.Equal(want) {
			t.Errorf("got %v, %v; want %v", match.Until, err, want)
		}
	}
}

func TestNames(t *testing.T) {
	peer := chain{root.Issue(&x509.Certificate{
		Subject:        pkix.Name{CommonName: "common.test"},
		DNSNames:       []string{"bot.test", "*.wild.test", "192.0.2.2", "dns@bot.test"},
		EmailAddresses: []string{"ops@bot.test"},
		IPAddresses:    []net.IP{net.ParseIP("192.0.2.1"), net.ParseIP("2001:db8::1")},
		URIs:           []*url.URL{{Scheme: "spiffe", Host: "bot.test", Path: "/crawler"}, {Path: "uri.test"}},
	}).Leaf}
	for san, want := range map[string]bool{
		"bot.test": true, "BOT.test": true, "ops@bot.test": true, "192.0.2.1": true, "2001:db8:0::1": true,
		"spiffe://bot.test/crawler": true, "*.wild.test": true,

		"a.bot.test": false, "a.wild.test": false, "common.test": false, "spiffe://bot.test/Crawler": false,
		"192.0.2.2": false, "dns@bot.test": false, "uri.test": false, // there, but as names of another kind
	} {
		match, err := Verify([]Bot{bot("bot", root, "unused.test", san)}, peer, now)
		if (err == nil) != want || (match.Bot != nil) != want {
			t.Errorf("%s: got %+v, %v", san, match, err)
		}
	}
}

func TestChoiceOfBot(t *testing.T) {
	other := testbot.NewCA()
	first, second := bot("first", root, "bot.test"), bot("second", root, "bot.test")
	otherRoot, otherName := bot("other root", other, "bot.test"), bot("other name", root, "other.test")
	denied := func(i Bot) Bot { i.Denied = true; return i }
	for i, test := range []struct {
		bots []Bot
		want string
		ok   bool
	}{
		{[]Bot{first, second}, "first", true},
		{[]Bot{otherRoot, otherName, second}, "second", true},
		{[]Bot{first, denied(second)}, "second", true},
		{[]Bot{denied(first), second}, "first", true},
		{[]Bot{first, denied(otherRoot), denied(otherName)}, "first", true},
		{[]Bot{otherName, otherRoot}, "other root", false}, // one's root does not vouch for another's name
	} {
		match, err := Verify(test.bots, chain{leaf(root, x509.Certificate{})}, now)
		if (err == nil) != test.ok || match.Bot.Name != test.want {
			t.Errorf("case %d: got %s, %v", i, match.Bot.Name, err)
		}
	}
}
