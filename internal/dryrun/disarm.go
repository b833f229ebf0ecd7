package dryrun

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// object is a part of a config. Modules may add any field, so there is no more precise type for it.
type object = map[string]any

var (
	// keptApps are those on which a verdict can depend, apart from the certificates of the tls app.
	keptApps = []string{"http", "caddy.filesystems", "web_bot_auth"}
	// localLoaders read certificates from the disk or the config. A certificate can make a host the site's own.
	localLoaders = []string{"load_files", "load_folders", "load_pem"}
)

// disarm returns a JSON config that routes and verifies as this one does, but has no logs, no Redis,
// no upstreams and no TLS settings, and whose storage is in the scratch folder.
func disarm(text []byte, scratch string) ([]byte, error) {
	var config struct {
		Apps map[string]object `json:"apps"`
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber() // a duration in nanoseconds does not fit a float
	if err := decoder.Decode(&config); err != nil {
		return nil, err
	}
	// Merely provisioning the rest of tls and pki may ask an OCSP responder, or open a storage of their own.
	loaders, _ := config.Apps["tls"]["certificates"].(object)
	maps.DeleteFunc(loaders, func(name string, _ any) bool { return !slices.Contains(localLoaders, name) })
	apps := map[string]object{
		"tls": {"certificates": loaders, "disable_ocsp_stapling": true},
		"pki": {"certificate_authorities": object{"local": object{"install_trust": false}}},
	}
	for _, name := range keptApps {
		if app, ok := config.Apps[name]; ok {
			apps[name] = app
		}
	}
	deleteField(apps["web_bot_auth"], "replay_store")
	deleteField(apps["http"], "metrics")
	disarmServers(apps["http"])
	return json.Marshal(object{
		"apps":    apps,
		"storage": object{"module": "file_system", "root": scratch},
		"logging": object{"logs": object{"default": object{"writer": object{"output": "discard"}}}},
	})
}

// deleteField ignores letter case, as Caddy does when it reads a field's name.
func deleteField(fields object, name string) {
	maps.DeleteFunc(fields, func(key string, _ any) bool { return strings.EqualFold(key, name) })
}

// disarmServers puts a stand-in for each handler of each route, at any depth. It also empties each
// connection policy, which could fetch a trust pool or open a log of TLS secrets.
func disarmServers(node any) {
	switch node := node.(type) {
	case []any:
		for _, child := range node {
			disarmServers(child)
		}
	case object:
		for key, child := range node {
			items, _ := child.([]any)
			for i, item := range items {
				fields, ok := item.(object)
				switch {
				case ok && strings.EqualFold(key, "handle"):
					items[i] = standIn(fields)
				case ok && strings.EqualFold(key, "tls_connection_policies"):
					items[i] = object{}
				}
			}
			disarmServers(child)
		}
	}
}

// standIn keeps the handlers that decide where a request goes or what it says. Any other ends the
// request if it would have answered it, and otherwise does nothing.
func standIn(handler object) object {
	answer, pass := object{"handler": "static_response"}, object{"handler": "vars"}
	switch handler["handler"] {
	case "web_bot_auth", "web_bot_auth_directory", "subroute", "invoke", "rewrite", "vars", "map", "headers":
		return handler
	case "static_response", "error", "metrics", "web_bot_auth_explain":
		return answer
	case "reverse_proxy", "file_server":
		// Caddy's own forward_auth directive is a reverse_proxy that rewrites, and handles the response.
		if handler["pass_thru"] == true || (handler["rewrite"] != nil && handler["handle_response"] != nil) {
			return pass
		}
		return answer
	}
	return pass
}
