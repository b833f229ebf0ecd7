package verifier

import (
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/signature"
	"github.com/caddy-web-bot-auth/webbotauth/internal/site"
)

// Verifier gives requests their verdicts. It is safe for concurrent use.
type Verifier struct {
	*trust
	site        *site.Site
	signatures  *signature.Checker
	challenge   challenge
	now         func() time.Time
	sharedCache bool
	ownsStore   bool

	warned struct{ otherHost, plainHTTP, otherRequest, unknownClient sync.Once }
}

// New checks the config and reads the files that it names. It does not wait for the network, so a
// bot whose server is down cannot keep a program from starting. A mistake in the config gives a
// [*ConfigError].
func New(config Config) (*Verifier, error) {
	v := &Verifier{now: config.Now, sharedCache: config.SharedCache, ownsStore: config.Store == nil}
	if v.now == nil {
		v.now = time.Now
	}
	var err error
	if v.site, err = config.site(); err != nil {
		return nil, err
	}
	if v.signatures, err = config.checker(); err != nil {
		return nil, err
	}
	store := config.Store
	if v.ownsStore {
		if store, err = NewStore(StoreConfig{Paused: true}); err != nil {
			return nil, err
		}
	}
	if v.trust, err = store.trustFor(&config); err != nil {
		return nil, err
	}
	v.signatures.Trust, v.signatures.Nonces, v.signatures.Bodies = v.signers, store.nonces, &store.kept.bodies
	v.signatures.Site = v.site
	store.nonces.allowFor(v.signatures.ClockSkew)
	v.challenge = newChallenge(v.signatures)
	if v.ownsStore {
		store.Start()
	}
	return v, nil
}

// Close ends the verifier's background work. It does not close a [Store] that the config gave it.
func (v *Verifier) Close() error {
	if !v.ownsStore {
		return nil
	}
	return v.store.Close()
}

// Bots returns the bots that the verifier knows by name, with one entry for each. Their URLs are
// normalised, and they have only the proofs that count here. The caller must not change the list.
func (v *Verifier) Bots() []Bot { return v.bots }

// Bot returns the entry of [Verifier.Bots] that has this name, or nil.
func (v *Verifier) Bot(name string) *Bot { return v.named(name) }

// ClientAddr returns the address of the request's client: the peer's, or behind trusted proxies the
// rightmost forwarded address that is not itself one. It is invalid if the address is unknown.
func (v *Verifier) ClientAddr(r *http.Request) netip.Addr { return v.site.Client(r).Addr }

// Target returns the method and the request target that a verdict on r is about: those that arrived
// or, with [Config.ForwardAuth], those that a trusted proxy describes. If it describes none, ok is false.
func (v *Verifier) Target(r *http.Request) (method, target string, ok bool) {
	if v.site.ForwardAuth {
		return v.site.Described(r)
	}
	method, target = v.site.Server.Original(r)
	return method, target, true
}
