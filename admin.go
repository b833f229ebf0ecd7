package webbotauth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/caddyserver/caddy/v2"
	"golang.org/x/sync/errgroup"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
)

func init() { caddy.RegisterModule(adminAPI{}) }

const statusPath, refreshPath = "/web-bot-auth/status", "/web-bot-auth/refresh"

// adminAPI shows and refreshes the running keystore:
//
//	GET  /web-bot-auth/status
//	POST /web-bot-auth/refresh[?name=<name|url>]
//
// Both answer with the status; refresh only with that of what it fetched.
type adminAPI struct{}

// CaddyModule returns the Caddy module information.
func (adminAPI) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "admin.api.web_bot_auth", New: func() caddy.Module { return new(adminAPI) }}
}

// Routes implements [caddy.AdminRouter].
func (adminAPI) Routes() []caddy.AdminRoute {
	return []caddy.AdminRoute{
		adminRoute(http.MethodGet, statusPath, func(k *Keystore, _ *http.Request) (*status, error) { return k.status(), nil }),
		adminRoute(http.MethodPost, refreshPath, func(k *Keystore, r *http.Request) (*status, error) {
			return k.refresh(r.Context(), r.URL.Query().Get("name"))
		}),
	}
}

func adminRoute(method, path string, answer func(*Keystore, *http.Request) (*status, error)) caddy.AdminRoute {
	return caddy.AdminRoute{Pattern: path, Handler: caddy.AdminHandlerFunc(func(w http.ResponseWriter, r *http.Request) error {
		if r.Method != method {
			w.Header().Set("Allow", method)
			return caddy.APIError{HTTPStatus: http.StatusMethodNotAllowed, Err: fmt.Errorf("use %s", method)}
		}
		// Routers are made before apps, so the app is looked up for each request.
		app, err := caddy.ActiveContext().AppIfConfigured(appID)
		if err != nil {
			return caddy.APIError{HTTPStatus: http.StatusNotFound, Err: errors.New("the running config does not use web_bot_auth")}
		}
		s, err := answer(app.(*Keystore), r)
		if err != nil {
			return caddy.APIError{HTTPStatus: http.StatusNotFound, Err: err}
		}
		w.Header().Set("Content-Type", "application/json")
		return json.NewEncoder(w).Encode(s)
	})}
}

// refresh fetches the agent or registry that target names. With no target it fetches all that are
// configured, and those from the catalog that have been used.
func (k *Keystore) refresh(ctx context.Context, target string) (*status, error) {
	id := target
	if url, err := agents.Parse(target); err == nil {
		id = url.ID
	}
	chosen := func(a agentStatus) bool {
		if target == "" {
			return a.set != nil && (a.Source != "catalog" || a.State != stateNotFetched)
		}
		return a.set != nil && (a.Name == target || a.URL == id)
	}
	chosenRegistry := func(r registryStatus) bool { return target == "" || r.Source == target }

	current := func() *status {
		s := k.status().only(chosen, chosenRegistry)
		s.Agents = append(s.Agents, k.unnamedAgents(id)...)
		return s
	}

	before := current()
	if target != "" && len(before.Agents)+len(before.Registries) == 0 {
		return nil, fmt.Errorf("%q is not a listed agent with a key-set URL, a cached agent or a registry", target)
	}
	var fetches errgroup.Group // each outcome is read from the status afterwards
	fetches.SetLimit(32)
	for _, agent := range before.Agents {
		fetches.Go(func() error { return agent.set.Refresh(ctx, k.fetcher) })
	}
	for _, registry := range before.Registries {
		fetches.Go(func() error { return k.registries[registry.Source].Refresh(ctx, k.fetcher) })
	}
	_ = fetches.Wait()
	return current(), nil
}

var _ caddy.AdminRouter = adminAPI{}
