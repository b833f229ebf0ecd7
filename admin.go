package webbotauth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/claims"
	"github.com/caddy-web-bot-auth/webbotauth/internal/cli"
	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
	"github.com/caddy-web-bot-auth/webbotauth/internal/status"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

func init() {
	caddy.RegisterModule(adminAPI{})
	caddycmd.RegisterCommand(caddycmd.Command{
		Name:  "web-bot-auth",
		Short: "Reports on bots' traffic, explains verdicts, makes keys and signs requests",
		CobraFunc: func(cmd *cobra.Command) {
			cmd.AddCommand(cli.Commands(dryRun)...)
			cmd.AddCommand(status.Commands()...)
		},
	})
}

const maxClaimsShown = 20

// adminAPI shows and refreshes the running keystore:
//
//	GET  /web-bot-auth/status[?name=<name>]
//	POST /web-bot-auth/refresh[?name=<name|url>]
//
// Both answer with the status. With a name that is one bot's, and after a refresh that of what was fetched.
type adminAPI struct{}

// CaddyModule returns the Caddy module information.
func (adminAPI) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "admin.api.web_bot_auth", New: func() caddy.Module { return new(adminAPI) }}
}

// Routes implements [caddy.AdminRouter].
func (adminAPI) Routes() []caddy.AdminRoute {
	return []caddy.AdminRoute{
		adminRoute(http.MethodGet, status.Path, func(k *Keystore, r *http.Request) (*status.Status, error) {
			if name := r.URL.Query().Get("name"); name != "" {
				return k.statusOf(name)
			}
			return k.status(r.Context()), nil
		}),
		adminRoute(http.MethodPost, status.RefreshPath, func(k *Keystore, r *http.Request) (*status.Status, error) {
			return k.refresh(r.Context(), r.URL.Query().Get("name"))
		}),
	}
}

func adminRoute(method, path string, answer func(*Keystore, *http.Request) (*status.Status, error)) caddy.AdminRoute {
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

// status fetches no keys or lists.
func (k *Keystore) status(ctx context.Context) *status.Status {
	s := status.New(k.store.Sources(), k.process.stats.counts())
	if k.ReplayStore == "" {
		s.ReplayStore = status.MemoryStore(k.store.Usage())
	} else {
		s.ReplayStore = status.RedisStore(k.store.ProbeNonceStore(ctx))
	}
	// Every handler may have come to list or deny an agent since it was claimed.
	unlisted := slices.DeleteFunc(k.process.stats.unlisted.All(), func(c claims.Claim) bool { return !k.store.Unlisted(c.Agent) })
	s.UnlistedClaims = unlisted[:min(len(unlisted), maxClaimsShown)]
	return s
}

// statusOf describes one bot, and adds its last failures.
func (k *Keystore) statusOf(name string) (*status.Status, error) {
	sources := slices.DeleteFunc(k.store.Sources(), func(s verifier.Source) bool { return !strings.EqualFold(s.Bot, name) })
	if len(sources) == 0 {
		return nil, fmt.Errorf("the running config has no bot named %q; status --json lists them all", fetch.Redact(name))
	}
	s := status.New(sources, k.process.stats.counts())
	for i := range s.Bots {
		s.Bots[i].Failures = k.process.stats.failures.Of(s.Bots[i].Name)
	}
	return s, nil
}

// refresh fetches the sources of the bot, or the one source, that target names. With no target it
// fetches all, except those that are fetched on first use and have not been used.
func (k *Keystore) refresh(ctx context.Context, target string) (*status.Status, error) {
	agent := target
	if url, err := agents.Parse(target); err == nil {
		agent = url.ID
	}
	chosen := k.store.Unnamed(target)
	for _, source := range k.store.Sources() {
		unused := source.Fetched.IsZero() && source.Err == nil && (source.Kind == verifier.SourceCatalog || source.Kind == verifier.SourceAddresses)
		named := source.Bot == target || source.Agent == agent || source.Location == fetch.Redact(target)
		if source.Refreshable() && ((target == "" && !unused) || (target != "" && named)) {
			chosen = append(chosen, source)
		}
	}
	if target != "" && len(chosen) == 0 {
		return nil, fmt.Errorf("%q is not a listed agent with something to fetch or read, a cached agent or a registry", fetch.Redact(target))
	}
	return status.New(k.store.Refresh(ctx, chosen), k.process.stats.counts()), nil
}

var _ caddy.AdminRouter = adminAPI{}
