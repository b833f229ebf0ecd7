package webbotauth

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/textfile"
	"github.com/caddy-web-bot-auth/webbotauth/internal/verifier"
)

// fileMode says what to do with a path that holds a placeholder such as {env.KEYS}.
type fileMode int

const (
	readFiles fileMode = iota
	// deferPlaceholders is for adapting a Caddyfile, which may happen outside the server's environment.
	deferPlaceholders
)

func (mode fileMode) defers(text string) bool {
	return mode == deferPlaceholders && strings.Contains(text, "{")
}

// withFile calls read with the path, its placeholders replaced.
func (mode fileMode) withFile(path string, read func(path string) error) error {
	if mode.defers(path) {
		return nil
	}
	path, err := caddy.NewReplacer().ReplaceOrErr(path, true, true)
	if err != nil {
		return err
	}
	return read(path)
}

// addTrust adds everyone whom the handler trusts.
func (p *policy) addTrust(h *Handler, files fileMode) error {
	p.verifier.AllowTestKeys = h.AllowTestKeys
	var errs []error
	for i, agent := range h.Agents {
		errs = append(errs, p.addAgent(place{"agent", i, ""}, agent, false))
	}
	for i, pinned := range h.Keys {
		errs = append(errs, place{"key", i, ""}.at(p.addKeys(pinned, files)))
	}
	for i, source := range h.Registries {
		errs = append(errs, place{"registry", i, ""}.at(p.addRegistry(source, files)))
	}
	for i, cert := range h.ClientCerts {
		errs = append(errs, place{"client_cert", i, ""}.at(p.addClientCert(cert, files)))
	}
	if listsNothing := len(errs) == 0; listsNothing || h.Catalog {
		for _, entry := range agents.Catalog() {
			agent := Agent{Name: entry.Name, URL: entry.URL, Operator: entry.Operator, Purpose: entry.Purpose}
			errs = append(errs, p.addAgent(place{option: "catalog"}, agent, true))
		}
	}
	return cmp.Or(errs...)
}

func (p *policy) addAgent(where place, config Agent, fromCatalog bool) error {
	in := func(sub string, err error) error {
		if err == nil {
			return nil
		}
		return place{where.option, where.index, sub}.at(fmt.Errorf("%s: %w", strings.TrimSpace(config.Name+" "+sub), err))
	}
	url, err := agents.Parse(config.URL)
	if err != nil {
		return in("", err)
	}
	if other := p.verifier.Listed[url.ID]; other != nil {
		if fromCatalog {
			return nil // an agent line overrides the catalog's entry for its URL
		}
		return in("", fmt.Errorf("agent %s has the same URL, %s", other.Name, url.ID))
	}
	keysURL, keysURLErr := agents.Parse(cmp.Or(config.KeysURL, config.URL))
	agent := &verifier.Agent{URL: url, Name: config.Name, Operator: config.Operator, Purpose: config.Purpose, Intermediary: config.Intermediary}
	errs := []error{
		where.at(p.addLabel("name", config.Name)),
		in("keys_url", keysURLErr),
		in("operator", p.addLabel("operator", config.Operator)),
		in("purpose", p.addLabel("purpose", config.Purpose)),
		in("max_lifetime", setLifetime(&agent.MaxLifetime, config.MaxLifetime)),
		in("nonce", setNonce(&agent.Nonce, config.Nonce)),
	}
	for _, operator := range config.Intermediary {
		errs = append(errs, in("intermediary", p.addLabel("operator", operator)))
	}
	p.agentNeedsNonce = p.agentNeedsNonce || agent.Nonce == verifier.NonceRequired
	p.verifier.Listed[url.ID] = agent
	p.listed = append(p.listed, listedAgent{agent, keysURL, fromCatalog})
	return cmp.Or(errs...)
}

func (p *policy) addKeys(config PinnedKeys, files fileMode) error {
	if err := p.addLabel("name", config.Name); err != nil {
		return err
	}
	return files.withFile(config.File, func(path string) error {
		set, err := keys.ReadPublic(path)
		if errors.Is(err, keys.ErrPrivate) {
			return fmt.Errorf("%w, and a verifier needs only the public one; make that with: caddy web-bot-auth jwks %s > public.json", err, path)
		} else if err != nil {
			return err
		}
		for _, key := range set.Keys {
			same := func(other verifier.Pinned) bool {
				return other.Key.Thumbprint == key.Thumbprint && other.Name != config.Name
			}
			if i := slices.IndexFunc(p.verifier.Pinned, same); i >= 0 {
				return fmt.Errorf("%s: key %s is already pinned as %s", path, key.Thumbprint, p.verifier.Pinned[i].Name)
			}
			p.verifier.Pinned = append(p.verifier.Pinned, verifier.Pinned{Name: config.Name, Key: key})
		}
		return nil
	})
}

func (p *policy) addRegistry(source string, files fileMode) error {
	p.registries = append(p.registries, source) // also a file that is not read yet counts as a list
	if agents.IsURL(source) {
		// Only checked: for a registry, a bare origin is not short for the well-known directory.
		_, err := agents.Parse(source)
		return err
	}
	return files.withFile(source, func(path string) error {
		text, err := textfile.Read(path, agents.MaxRegistryBytes)
		if err != nil {
			return err
		}
		if _, err := agents.ParseRegistry(text); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		p.registries[len(p.registries)-1] = path
		return nil
	})
}

// setDenied turns each name into what it stands for, so that the bot cannot come back unnamed.
func (p *policy) setDenied(entries []string) error {
	for _, entry := range entries {
		denied := p.identifiersOf(entry)
		if !p.hasName(entry) && denied == nil {
			id, err := parseDenied(entry)
			if err != nil {
				return fmt.Errorf("%w, nor a name in this handler or the catalog", err)
			}
			denied = []string{id}
		}
		for _, id := range denied {
			p.verifier.Denied[id] = true
		}
		for i := range p.issuers {
			p.issuers[i].Denied = p.issuers[i].Denied || p.issuers[i].Name == entry
		}
	}
	return nil
}

// identifiersOf returns the agent ID or the thumbprints that a name stands for.
func (p *policy) identifiersOf(name string) (ids []string) {
	for _, agent := range p.listed {
		if agent.Name == name {
			ids = append(ids, agent.URL.ID)
			if p.verifier.Listed[agent.keysURL.ID] == nil {
				ids = append(ids, agent.keysURL.ID)
			}
		}
	}
	for _, pinned := range p.verifier.Pinned {
		if pinned.Name == name {
			ids = append(ids, pinned.Key.Thumbprint)
		}
	}
	for _, entry := range agents.Catalog() {
		if entry.Name == name && !p.hasName(name) { // it may still come through a registry or discover
			url, _ := agents.Parse(entry.URL)
			ids = append(ids, url.ID)
		}
	}
	return ids
}

// parseDenied reads a URL or a thumbprint.
func parseDenied(entry string) (string, error) {
	if keys.IsThumbprint(entry) {
		return entry, nil
	}
	url, err := agents.Parse(entry)
	if err != nil {
		return "", fmt.Errorf("%q is not an https URL or a key thumbprint", entry)
	}
	return url.ID, nil
}
