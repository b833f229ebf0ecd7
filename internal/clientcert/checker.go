package clientcert

import (
	"crypto/sha256"
	"crypto/x509"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/memo"
)

// retryFailure is how long a failure is remembered. A certificate may be about to become valid.
const retryFailure = time.Minute

// Checker is [Verify] for bots whose roots may change. It remembers its results, since a connection
// presents the same chain with every request. The zero value trusts nobody.
type Checker struct {
	// Version is required once there is a bot. It must return another value whenever any bot's roots have changed.
	Version func() uint64

	bots    []Bot
	roots   []func() *x509.CertPool
	results *memo.Memo[[sha256.Size]byte, *remembered]
}

// Result is the bot that a certificate proves. With an error, Name is only the bot that it claims.
type Result struct {
	Name, Thumbprint string
	Err              error
}

type remembered struct {
	Result
	version uint64 // of the roots with which it was found
	until   time.Time
}

// Add trusts one more bot. Its roots function returns nil while it has none. Add must not be called
// once the checker is in use.
func (c *Checker) Add(bot Bot, roots func() *x509.CertPool) {
	if c.results == nil {
		c.results = memo.New[[sha256.Size]byte, *remembered](1024)
	}
	c.bots, c.roots = append(c.bots, bot), append(c.roots, roots)
}

// Any reports whether the checker trusts any bot.
func (c *Checker) Any() bool { return len(c.bots) > 0 }

// Check verifies the chain that a peer presented, unless it has done so under the same roots.
func (c *Checker) Check(peer []*x509.Certificate, now time.Time) Result {
	hash := sha256.New()
	for _, certificate := range peer {
		hash.Write(certificate.Raw)
	}
	chain := [sha256.Size]byte(hash.Sum(make([]byte, 0, sha256.Size)))
	known := c.results.Get(chain)
	if known == nil || now.After(known.until) || known.version != c.Version() {
		known = c.check(peer, now)
		c.results.Put(chain, known)
	}
	return known.Result
}

func (c *Checker) check(peer []*x509.Certificate, now time.Time) *remembered {
	found := &remembered{version: c.Version(), until: now.Add(retryFailure)}
	bots := make([]Bot, len(c.bots))
	for i, bot := range c.bots {
		bot.Roots = c.roots[i]()
		if bot.Roots == nil {
			bot.Roots = x509.NewCertPool() // since nil would mean the system's
		}
		bots[i] = bot
	}
	match, err := Verify(bots, peer, now)
	if match.Bot != nil {
		found.Name = match.Bot.Name
	}
	if err != nil {
		found.Err = err
		return found
	}
	key, err := keys.New(peer[0].PublicKey)
	if err != nil {
		found.Err = err
		return found
	}
	found.Thumbprint, found.until = key.Thumbprint, match.Until
	return found
}
