package dryrun

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
)

// object is a part of a config. Modules may add any field, so there is no more precise type for it.
type object = map[string]any

// keptApps are those on which a verdict can depend.
var keptApps = []string{"http", "tls", "pki", "caddy.filesystems", "web_bot_auth"}

// disarm returns a JSON config that routes and verifies as this one does, but has no logs, no Redis
// and no upstreams, and whose storage is in the scratch folder.
func disarm(text []byte, scratch string) ([]byte, error) {
	var config struct {
		Apps map[string]object `json:"apps"`
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber() // a duration in nanoseconds does not fit a float
	if err := decoder.Decode(&config); err != nil {
		return nil, err
	}
	maps.DeleteFunc(config.Apps, func(name string, _ object) bool { return !slices.Contains(keptApps, name) })
	delete(config.Apps["web_bot_auth"], "replay_store")
	delete(config.Apps["http"], "metrics")
	replaceHandlers(config.Apps["http"])
	authorities, _ := config.Apps["pki"]["certificate_authorities"].(object)
	for _, authority := range authorities {
		fields, _ := authority.(object)
		delete(fields, "storage")
	}
	return json.Marshal(object{
		"apps":    config.Apps,
		"storage": object{"module": "file_system", "root": scratch},
		"logging": object{"logs": object{"default": object{"writer": object{"output": "discard"}}}},
	})
}

// replaceHandlers puts a stand-in for each handler of each route, at any depth.
func replaceHandlers(node any) {
	switch node := node.(type) {
	case []any:
		for _, child := range node {
			replaceHandlers(child)
		}
	case object:
		handlers, _ := node["handle"].([]any)
		for i, handler := range handlers {
			if fields, ok := handler.(object); ok {
				handlers[i] = standIn(fields)
			}
		}
		for _, child := range node {
			replaceHandlers(child)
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
