// Package dryrun sends a request through the routes of a Caddy config without starting a server.
// Nothing listens, nothing is logged, and nothing that a running server uses is written to.
//
// It changes the process's logger and environment, so it is only for a command that then exits.
package dryrun

import (
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"slices"
	"strconv"

	"github.com/caddyserver/caddy/v2"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/certmagic"
)

// Config is a config that has been provisioned, as `caddy validate` would, but never starts.
type Config struct {
	Context caddy.Context

	http *caddyhttp.App
}

// Load reads a config file. The adapter may be empty for JSON and for a Caddyfile with a usual name.
func Load(file, adapter string) (*Config, error) {
	caddy.BufferedLog() // or reading the config would log to the terminal
	text, _, _, err := caddycmd.LoadConfig(file, adapter)
	if err != nil {
		return nil, err
	}
	// Provisioning may make a local CA, so it needs a folder in place of Caddy's storage and data folder.
	scratch, err := os.MkdirTemp("", "web-bot-auth")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	c := new(Config)
	if err := c.provision(text, scratch); err != nil {
		return nil, fmt.Errorf("loading %s: %w", file, err)
	}
	// Fetched keys are stored in the background, which would bring the folder back. Now that fails.
	c.Context.Storage().(*certmagic.FileStorage).Path = os.DevNull
	return c, nil
}

func (c *Config) provision(text []byte, scratch string) error {
	text, err := disarm(caddy.RemoveMetaFields(text), scratch)
	if err != nil {
		return err
	}
	var config caddy.Config
	if err := json.Unmarshal(text, &config); err != nil {
		return err
	}
	if err := os.Setenv("XDG_DATA_HOME", scratch); err != nil {
		return err
	}
	if c.Context, err = caddy.ProvisionContext(&config); err != nil {
		return err
	}
	app, err := c.Context.App("http")
	if err != nil {
		return err
	}
	c.http = app.(*caddyhttp.App)
	return nil
}

// Serve gives r to each server at which it may have arrived. It yields a request with the headers
// that arrived, and with the variables that the server's handlers have set.
func (c *Config) Serve(r *http.Request) iter.Seq[*http.Request] {
	return func(yield func(*http.Request) bool) {
		end := caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { return nil })
		for _, server := range c.serversFor(r) {
			w := httptest.NewRecorder()
			served := caddyhttp.PrepareRequest(r.Clone(r.Context()), caddy.NewReplacer(), w, server)
			_ = server.Routes.Compile(end).ServeHTTP(w, served) // a refusal is an error, and the caller reads it from the variables
			served.Header, served.Host = r.Header, r.Host
			if !yield(served) {
				return
			}
		}
	}
}

// serversFor returns the servers that speak the request's scheme on the port that its host names. If
// none does, a proxy or a container may have mapped the port, so it returns those on any port.
func (c *Config) serversFor(r *http.Request) []*caddyhttp.Server {
	var onPort, elsewhere []*caddyhttp.Server
	port := c.portOf(r)
	hasPort := func(listen string) bool {
		address, err := caddy.ParseNetworkAddress(listen)
		return err == nil && address.StartPort <= port && port <= address.EndPort
	}
	for _, name := range slices.Sorted(maps.Keys(c.http.Servers)) {
		server := c.http.Servers[name]
		switch secure := len(server.TLSConnPolicies) > 0; {
		case r.TLS != nil && !secure:
		case slices.ContainsFunc(server.Listen, hasPort):
			onPort = append(onPort, server)
		case secure == (r.TLS != nil):
			elsewhere = append(elsewhere, server)
		}
	}
	if onPort != nil {
		return onPort
	}
	return elsewhere
}

func (c *Config) portOf(r *http.Request) uint {
	if port, err := strconv.ParseUint((&url.URL{Host: r.Host}).Port(), 10, 16); err == nil {
		return uint(port)
	}
	if r.TLS != nil {
		return uint(cmp.Or(c.http.HTTPSPort, caddyhttp.DefaultHTTPSPort))
	}
	return uint(cmp.Or(c.http.HTTPPort, caddyhttp.DefaultHTTPPort))
}
