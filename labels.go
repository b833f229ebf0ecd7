package webbotauth

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-web-bot-auth/webbotauth/internal/caddyconf"
	"github.com/caddy-web-bot-auth/webbotauth/internal/caddyserver"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// label is a name, an operator or a purpose that a matcher asks for.
type label struct{ kind, value string }

// in reports whether a verdict for one of the bots can have the label.
func (l label) in(bots []verifier.Bot) bool {
	return slices.ContainsFunc(bots, func(bot verifier.Bot) bool {
		switch l.kind {
		case "operator":
			return bot.Operator == l.value || slices.Contains(bot.Intermediary, l.value)
		case "purpose":
			return bot.Purpose == l.value
		}
		return bot.Name == l.value
	})
}

// checkLabel fails if no handler of the config has the label. Caddy has no hook between
// provisioning and listening, so the handlers that it has not reached yet are read from their JSON.
func (k *Keystore) checkLabel(ctx caddy.Context, l label) error {
	for _, h := range slices.Backward(k.handlers) { // the site's own handler is the likeliest
		if l.in(h.verifier.Bots()) {
			return nil
		}
	}
	if k.upcoming == nil {
		if err := k.findUpcoming(ctx); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(k.upcoming, l.in) {
		return nil
	}
	return fmt.Errorf("a web_bot_auth matcher asks for the %s %q, which no web_bot_auth handler has; the built-in bots need the catalog option, or crawlers if they do not sign", l.kind, l.value)
}

func (k *Keystore) findUpcoming(ctx caddy.Context) error {
	app, err := ctx.AppIfConfigured("http")
	if err != nil {
		return err
	}
	config, err := json.Marshal(app)
	if err != nil {
		return err
	}
	found := map[string]bool{} // many sites have the same handler
	collectHandlers(config, found)
	for text := range maps.Keys(found) {
		var h Handler
		if err := json.Unmarshal([]byte(text), &h); err != nil {
			return err
		}
		config, _, err := h.verifierConfig(setting{phase: caddyconf.Loading, server: caddyserver.None()})
		if err != nil {
			return err
		}
		bots, err := config.Check()
		if err != nil {
			return h.placeError(err)
		}
		k.upcoming = append(k.upcoming, bots)
	}
	return nil
}

// collectHandlers finds the web_bot_auth handlers at any depth of a JSON value, whichever modules hold them.
func collectHandlers(value json.RawMessage, found map[string]bool) {
	const name = `"web_bot_auth"`
	if !bytes.Contains(value, []byte(name)) {
		return
	}
	var children []json.RawMessage
	if json.Unmarshal(value, &children) != nil {
		var object map[string]json.RawMessage
		_ = json.Unmarshal(value, &object) // a string has no members
		if string(object["handler"]) == name {
			found[string(value)] = true
			return
		}
		children = slices.Collect(maps.Values(object))
	}
	for _, child := range children {
		collectHandlers(child, found)
	}
}
