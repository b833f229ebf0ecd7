package verifier

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/address"
	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/clientcert"
	"github.com/caddy-web-bot-auth/webbotauth/internal/crawler"
	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keyset"
	"github.com/caddy-web-bot-auth/webbotauth/internal/pemcerts"
	"github.com/caddy-web-bot-auth/webbotauth/internal/replay"
	"github.com/caddy-web-bot-auth/webbotauth/internal/signature"
	"github.com/caddy-web-bot-auth/webbotauth/internal/useragent"
)

// onDemandIdle is how long after its last use the catalog's key sets, and any address list, are kept fresh.
const onDemandIdle = 24 * time.Hour

// trust is a roster that is connected to its keys, certificate authorities and address lists. It
// never changes, so verifiers whose configs trust the same bots share one.
type trust struct {
	*roster
	store *Store

	signers      signature.Trust
	certificates clientcert.Checker
	tokens       *useragent.Index[*tokenClaim] // nil if no bot has a token
	sources      []source
	// keyOwner says whose each pinned key was when the config was loaded.
	keyOwner map[string]string
	// someNeedNonce is set if a bot has its own NonceRequired.
	someNeedNonce bool
}

// tokenClaim is what a token in a User-Agent stands for.
type tokenClaim struct {
	bot     *Bot
	token   string
	crawler *crawler.Crawler
}

// newTrust reads the files that the config names, and touches no network.
func newTrust(c *Config, store *Store) (*trust, error) {
	r, err := c.roster()
	if err != nil {
		return nil, err
	}
	maps.Copy(r.denied, store.denied)
	t := &trust{roster: r, store: store, keyOwner: map[string]string{}}
	t.certificates.Version = store.fetcher.FileChanges
	t.signers = signature.Trust{Pinned: signature.NewPinned(store.fetcher.FileChanges), Listed: map[string]*signature.Signer{}}
	if len(t.denied) > 0 {
		t.signers.Denies = t.denies
	}

	tokens := map[string]*tokenClaim{}
	for i := range t.bots {
		bot := &t.bots[i]
		t.someNeedNonce = t.someNeedNonce || bot.Nonce == NonceRequired
		if err := t.addBot(bot, tokens); err != nil {
			return nil, c.locate(bot, err)
		}
	}
	if len(tokens) > 0 {
		t.tokens = useragent.NewIndex(tokens)
	}
	return t, t.addUnlisted(c)
}

// denies is the one test for `deny`. A bot is denied by its name, by its URL whichever proof it
// offers, or by the key that it used.
func (t *trust) denies(name, agent, thumbprint string) bool {
	if len(t.denied) == 0 {
		return false
	}
	if bot := t.named(name); bot != nil && t.denied[bot.URL] {
		return true
	}
	return t.denied[name] || t.denied[agent] || t.denied[thumbprint]
}

func (t *trust) addBot(bot *Bot, tokens map[string]*tokenClaim) error {
	if bot.URL != "" {
		t.addAgent(bot)
	}
	if bot.Keys != "" {
		set, err := keys.ParsePublic([]byte(bot.Keys))
		if err != nil {
			return err
		}
		if err := t.pin(bot, func() *keys.Set { return set }); err != nil {
			return err
		}
	}
	for _, path := range bot.KeyFiles {
		if err := t.addKeyFile(bot, path); err != nil {
			return &fileError{path, err}
		}
	}
	for _, cert := range bot.ClientCerts {
		if err := t.addClientCert(bot, cert); err != nil {
			return &fileError{cert.CAFile, err}
		}
	}
	return t.addCrawler(bot, tokens)
}

func newSigner(bot *Bot) *signature.Signer {
	return &signature.Signer{
		Name: bot.Name, Intermediary: bot.Intermediary, MaxLifetime: bot.MaxLifetime, Nonce: noncePolicies[bot.Nonce],
		Share: replay.Share{Class: replay.Named, Name: bot.Name},
	}
}

func (t *trust) addAgent(bot *Bot) {
	kind, idle := SourceAgent, fetch.Forever
	if bot.builtIn {
		kind, idle = SourceCatalog, onDemandIdle
	}
	keysURL, _ := agents.Parse(bot.KeysURL) // both URLs have been checked
	set := keyset.Open(t.store.fetcher, keysURL, idle)
	signer := newSigner(bot)
	signer.URL, _ = agents.Parse(bot.URL)
	signer.Keys = func(ctx context.Context, q keyset.Query) (*keys.Key, error) { return keyset.Find(ctx, set, q) }
	t.signers.Listed[bot.URL] = signer
	t.sources = append(t.sources, documentSource(Source{Bot: bot.Name, Kind: kind, Agent: bot.URL}, set, describeKeys))
}

var (
	keyFile = &fetch.Kind[keys.Set]{Noun: "key file", Limit: keys.MaxSetBytes, Parse: keys.ParsePublic, Revocable: true}
	caFile  = &fetch.Kind[x509.CertPool]{Noun: "CA file", Limit: pemcerts.MaxBytes, Parse: pemcerts.Parse, Revocable: true}
	// extraRootsFile adds to the system's roots.
	extraRootsFile = &fetch.Kind[x509.CertPool]{Noun: "CA file", Limit: pemcerts.MaxBytes, Parse: pemcerts.ParseWithSystem, Revocable: true}
)

func (t *trust) addKeyFile(bot *Bot, path string) error {
	file, err := fetch.Open(t.store.fetcher, keyFile, path, fetch.Forever)
	if errors.Is(err, keys.ErrPrivate) {
		return fmt.Errorf("%w, and a verifier needs only the public one; make that with: caddy web-bot-auth jwks %s > public.json", err, path)
	}
	if err != nil {
		return err
	}
	t.sources = append(t.sources, documentSource(Source{Bot: bot.Name, Kind: SourceKey}, file, describeKeys))
	return t.pin(bot, file.LastGood)
}

func (t *trust) pin(bot *Bot, load func() *keys.Set) error {
	current := func() []*keys.Key {
		if set := load(); set != nil {
			return set.Keys
		}
		return nil
	}
	for _, key := range current() {
		if other := t.keyOwner[key.Thumbprint]; other != "" && other != bot.Name {
			return fmt.Errorf("key %s is already pinned as %s", key.Thumbprint, other)
		}
		t.keyOwner[key.Thumbprint] = bot.Name
	}
	t.signers.Pinned.Add(newSigner(bot), current)
	return nil
}

func (t *trust) addClientCert(bot *Bot, cert ClientCert) error {
	file, err := fetch.Open(t.store.fetcher, caFile, cert.CAFile, fetch.Forever)
	if err != nil {
		return err
	}
	t.certificates.Add(clientcert.Bot{Name: bot.Name, SANs: cert.SANs, Denied: t.denies(bot.Name, "", "")}, file.LastGood)
	t.sources = append(t.sources, documentSource(Source{Bot: bot.Name, Kind: SourceClientCert}, file, nil))
	return nil
}

func (t *trust) addCrawler(bot *Bot, tokens map[string]*tokenClaim) error {
	c := &crawler.Crawler{Resolver: t.store.resolver, OtherSenders: bot.OtherSenders}
	var prefixes []netip.Prefix
	for _, text := range bot.Addresses {
		if isRange(text) {
			prefix, _ := address.ParsePrefix(text) // it has been checked
			prefixes = append(prefixes, prefix)
			t.sources = append(t.sources, fixedSource(Source{Bot: bot.Name, Kind: SourceAddresses, Location: text, Entries: 1}))
			continue
		}
		list, err := crawler.OpenList(t.store.fetcher, text, onDemandIdle)
		if err != nil {
			return &fileError{text, err}
		}
		c.Lists = append(c.Lists, list)
		t.sources = append(t.sources, documentSource(Source{Bot: bot.Name, Kind: SourceAddresses}, list, describeRanges))
	}
	if prefixes != nil {
		c.Ranges = address.NewRanges(prefixes)
	}
	for _, text := range bot.ReverseDNS {
		suffix, _ := address.NormalSuffix(text) // it has been checked
		c.Suffixes = append(c.Suffixes, suffix)
		t.sources = append(t.sources, fixedSource(Source{Bot: bot.Name, Kind: SourceReverseDNS, Location: suffix}))
	}
	for _, token := range bot.UserAgents {
		tokens[token] = &tokenClaim{bot, token, c}
		t.sources = append(t.sources, fixedSource(Source{Bot: bot.Name, Kind: SourceUserAgent, Location: token}))
	}
	return nil
}

// addUnlisted finds the agents that have no name: in the registries, else by discovery.
func (t *trust) addUnlisted(c *Config) error {
	var registries []*keyset.Registry
	for i, location := range c.Registries {
		registry, err := keyset.OpenRegistry(t.store.fetcher, location)
		if err != nil {
			return &ConfigError{Option: "registry", Index: i, Err: err}
		}
		registries = append(registries, registry)
		t.sources = append(t.sources, documentSource(Source{Kind: SourceRegistry}, registry, describeRegistry))
	}
	var registered, discovered *keyset.Pool
	if registries != nil {
		registered = t.store.usePool(SourceRegistered, keyset.Registered)
	}
	if c.Discover {
		discovered = t.store.usePool(SourceDiscovered, keyset.Discovered)
	}
	if registered == nil && discovered == nil {
		return nil
	}
	t.signers.Unlisted = func(ctx context.Context, claimed agents.URL) (*signature.Signer, error) {
		// The keys of a registry's agent come from the URL as listed, whatever query the client sent.
		listed, found, err := keyset.FindAgent(ctx, registries, claimed.ID)
		switch {
		case found:
			return signerIn(registered, listed, replay.Share{Class: replay.Registered, Name: listed.ID}), nil
		case discovered != nil && err == nil: // a registry that has not loaded may list it, with another query
			return signerIn(discovered, claimed, replay.Share{Class: replay.Discovered}), nil
		}
		return nil, err
	}
	return nil
}

func signerIn(pool *keyset.Pool, url agents.URL, share replay.Share) *signature.Signer {
	return &signature.Signer{URL: url, Share: share, Keys: func(ctx context.Context, q keyset.Query) (*keys.Key, error) {
		return pool.Find(ctx, url, q)
	}}
}

// fileError is a mistake in the file at path.
type fileError struct {
	path string
	error
}

func (e *fileError) Unwrap() error { return e.error }

// locate gives a bot's error the place of the entry that names the file at fault.
func (c *Config) locate(bot *Bot, err error) error {
	var path string
	if file, ok := errors.AsType[*fileError](err); ok {
		path = file.path
	}
	for i, other := range c.Bots {
		e := entry{other, i}
		isCAFile := func(cert ClientCert) bool { return cert.CAFile == path }
		switch {
		case other.Name != bot.Name:
		case slices.Contains(other.Addresses, path):
			return e.fault("addresses", path, err)
		case path == "", slices.Contains(other.KeyFiles, path), slices.ContainsFunc(other.ClientCerts, isCAFile):
			return e.fault("", path, err)
		}
	}
	return err
}
