package main

import (
	"crypto/x509"
	"fmt"

	"github.com/caddy-web-bot-auth/webbotauth"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// A role is what a server puts in front of `respond ok`.
type role int

const (
	bare role = iota
	baseline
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
		var agents []webbotauth.Agent
		for i, a := range r.signers {
			agents = append(agents, webbotauth.Agent{Name: fmt.Sprint("bot", i), URL: a.url})
		}
		handlers = list{object{"handler": "web_bot_auth", "agents": agents}}
		apps["web_bot_auth"] = &webbotauth.Keystore{CAFile: r.caFile(), ReplayStore: r.replayStore}
	default:
	}
	if r.bodyBytes > 0 {
		handlers = append(handlers, object{"handler": "drain"})
	}
	handlers = append(handlers, object{"handler": "static_response", "body": "ok"})

	site := object{
		"listen":          list{loopback(s.port)},
		"protocols":       list{"h1", "h2"},
		"automatic_https": object{"disable": true},
		"routes":          list{object{"match": list{object{"host": list{siteHost}}}, "handle": handlers, "terminal": true}},
	}
	if r.http2 {
		bundle := string(testbot.Bundle(ca.Server(siteHost)))
		apps["tls"] = object{"certificates": object{"load_pem": list{object{"certificate": bundle, "key": bundle}}}}
		site["tls_connection_policies"] = list{object{}}
	}
	apps["http"] = object{"servers": object{"bench": site}}
	return object{"admin": object{"listen": loopback(s.admin), "config": object{"persist": false}}, "apps": apps}
}
