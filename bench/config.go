package main

import (
	"crypto/x509"
	"fmt"

	"github.com/caddyserver/caddy/v2/caddyconfig"

	"github.com/caddy-web-bot-auth/webbotauth"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// A role is what a server puts in front of `respond ok`.
type role int

const (
	bare     role = iota
	baseline      // behind nginx there is no peer, and this role is nginx without a service
	plugin
	roles
)

func (r role) String() string { return [roles]string{"bare Caddy", "baseline", "web_bot_auth"}[r] }

type (
	object = map[string]any
	list   = []any
)

func loopback(port int) string { return fmt.Sprint("127.0.0.1:", port) }

// config returns a server's JSON config. All that it leaves out has Caddy's and the plugin's defaults.
func (r *rig) config(s *server) object {
	apps := object{}
	var handlers list
	switch s.role {
	case baseline:
		keys := map[string][]byte{}
		for _, a := range r.signers {
			keys[a.key.Thumbprint] = testbot.Must(x509.MarshalPKIXPublicKey(a.key.Private.Public()))
		}
		handlers = list{object{"handler": "baseline", "algorithm": r.algorithm, "keys": keys}}
	case plugin:
		handler, keystore := r.pluginConfig()
		handlers, apps["web_bot_auth"] = list{caddyconfig.JSONModuleObject(handler, "handler", "web_bot_auth", nil)}, keystore
	default:
	}
	if r.bodyBytes > 0 {
		handlers = append(handlers, object{"handler": "drain"})
	}
	route := object{"match": list{object{"host": list{siteHost}}}, "handle": append(handlers, object{"handler": "static_response", "body": "ok"}), "terminal": true}
	if r.subroute {
		route["handle"] = list{object{"handler": "subroute", "routes": list{object{"handle": route["handle"]}}}}
	}
	if r.nginx {
		// nginx would close its connection after a subrequest's answer that has a body.
		route = object{"handle": append(handlers, object{"handler": "static_response"})}
	}

	site := object{
		"listen":          list{loopback(s.port)},
		"protocols":       list{"h1", "h2"},
		"automatic_https": object{"disable": true},
		"routes":          list{route},
	}
	if r.visitors != nil {
		site["trusted_proxies"] = object{"source": "static", "ranges": list{"127.0.0.1"}}
	}
	if r.http2 {
		bundle := string(testbot.Bundle(ca.Server(siteHost)))
		apps["tls"] = object{"certificates": object{"load_pem": list{object{"certificate": bundle, "key": bundle}}}}
		site["tls_connection_policies"] = list{object{}}
	}
	apps["http"] = object{"servers": object{"bench": site}}
	return object{"admin": object{"listen": loopback(s.admin), "config": object{"persist": false}}, "apps": apps}
}

func (r *rig) pluginConfig() (*webbotauth.Handler, *webbotauth.Keystore) {
	handler, keystore := &webbotauth.Handler{}, &webbotauth.Keystore{CAFile: r.caFile(), ReplayStore: r.replayStore}
	for i, a := range r.signers {
		handler.Agents = append(handler.Agents, webbotauth.Agent{Name: fmt.Sprint("bot", i), URL: a.url})
	}
	if r.visitors == nil {
		return handler, keystore
	}
	handler.Crawlers, handler.Robots, handler.IdentityHeaders = true, r.robotsFile(), "X-Bot-"
	handler.Block = []string{"impostors", "purpose=training"}
	handler.Limits = []webbotauth.Limit{{Who: []string{"*"}, Rate: "100000/s"}}
	// The catalog's lists are fetched only when their bot is claimed, and these replace those lists.
	for _, name := range claimedCrawlers {
		handler.Agents = append(handler.Agents, webbotauth.Agent{Name: name, Addresses: []string{crawlerRange}})
	}
	keystore.Resolvers = []string{r.dns.Addr}
	if r.nginx {
		handler.ForwardAuth, handler.Authority = true, []string{siteHost}
	}
	return handler, keystore
}
