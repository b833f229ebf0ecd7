package webbotauth_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// inFolderWithFiles runs the test where the files that the configs name exist.
func inFolderWithFiles(t testing.TB) {
	t.Chdir(t.TempDir())
	for name, content := range map[string][]byte{
		"partner.pem": testbot.NewKey().PublicPEM(), "bot.pem": testbot.NewKey().PrivatePEM(),
		"ca.pem": ca.PEM(), "registry.txt": []byte("https://listed.example\n"),
	} {
		writeFile(t, name, content)
	}
}

const everyOption = `web_bot_auth {
	agent a https://a.example {
		keys_url https://www.a.example
		operator acme
		purpose search
		intermediary openai google
		max_lifetime 90d
		nonce ignore
	}
	agent b https://b.example/keys
	key partner partner.pem
	key later {env.NOT_SET_YET}
	registry registry.txt
	registry https://registry.example/list
	client_cert c {
		ca_file ca.pem
		san c.example
	}
	catalog
	discover
	deny ahrefs https://bad.example
	authority x.example *.y.example
	require a https://b.example/keys
	challenge
	require_components @method Content-Digest @query-param;name="id"
	max_lifetime 1h
	clock_skew 0s
	nonce required
	max_body 1MiB
	allow_http
	allow_test_keys
}`

func TestCaddyfileToJSON(t *testing.T) {
	inFolderWithFiles(t)
	const handler, app, matcher = "localhost {\n%s\n}", "{\r\n%s\r\n}", "localhost {\n@m {\n%s\n}\nrespond @m 200\n}"
	// Each place has the JSON that the adapter puts around the module's own.
	around := map[string]string{handler: `"handle":[%s]`, app: `"web_bot_auth":%s`, matcher: `"match":[{"web_bot_auth":%s}]`}
	for _, test := range []struct{ place, text, want string }{
		{handler, "web_bot_auth", `{"handler":"web_bot_auth"}`},
		{handler, everyOption, `{"handler":"web_bot_auth","agents":[{"name":"a","url":"https://a.example","keys_url":"https://www.a.example","operator":"acme",
			"purpose":"search","intermediary":["openai","google"],"max_lifetime":7776000000000000,"nonce":"ignore"},{"name":"b","url":"https://b.example/keys"}],
			"keys":[{"name":"partner","file":"partner.pem"},{"name":"later","file":"{env.NOT_SET_YET}"}],"registries":["registry.txt","https://registry.example/list"],
			"client_certs":[{"name":"c","ca_file":"ca.pem","sans":["c.example"]}],"catalog":true,"discover":true,"deny":["ahrefs","https://bad.example"],
			"authority":["x.example","*.y.example"],"require":["a","https://b.example/keys"],"challenge":true,
			"require_components":["@method","Content-Digest","@query-param;name=\"id\""],"max_lifetime":3600000000000,"clock_skew":0,"nonce":"required",
			"max_body":1048576,"allow_http":true,"allow_test_keys":true}`},
		{app, "web_bot_auth {\r\nca_file ca.pem\r\n\r\nallow_networks 10.0.0.0/8 ::1\r\ndeny https://bad.example\r\nfetch_timeout 2s\r\nreplay_store redis://:{env.PW}@db\r\n}",
			`{"ca_file":"ca.pem","allow_networks":["10.0.0.0/8","::1"],"deny":["https://bad.example"],"fetch_timeout":2000000000,"replay_store":"redis://:{env.PW}@db"}`},
		{matcher, "web_bot_auth a https://b.example {\noperator x y\npurpose search\n}\nweb_bot_auth c",
			`{"agents":["a","https://b.example","c"],"operators":["x","y"],"purposes":["search"]}`},
	} {
		config, err := adapt(fmt.Appendf(nil, test.place, test.text))
		if err != nil {
			t.Fatal(err)
		}
		contains(t, sortedJSON(t, config), fmt.Sprintf(around[test.place], sortedJSON(t, []byte(test.want))))
	}
}

// sortedJSON returns the JSON without spaces, and with the members of each object in order.
func sortedJSON(t *testing.T, text []byte) string {
	var object map[string]any
	if err := json.Unmarshal(text, &object); err != nil {
		t.Fatal(err)
	}
	return string(testbot.Must(json.Marshal(object)))
}

// TestConfigMistakes expects each error at the line that ends in "#".
func TestConfigMistakes(t *testing.T) {
	inFolderWithFiles(t)
	check := func(text, want string) {
		t.Helper()
		_, err := adapt([]byte(text))
		before, _, _ := strings.Cut(text, " #")
		line := strings.Count(before, "\n") + 1
		contains(t, fmt.Sprint(err), want, fmt.Sprint("Caddyfile:", line))
		if strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("the error repeats a password: %v", err)
		}
	}
	for options, want := range map[string]string{
		"agnet a https://a.example #":                                 `unknown option "agnet"; expected one of agent, allow_http`,
		"discover\ndiscover #":                                        "option discover is repeated",
		"discover yes #":                                              "discover takes no arguments",
		"agent https://a.example #":                                   "agent takes <name> <url>",
		"agent a http://a.example #\ncatalog":                         "must start with https://",
		"agent {x} https://a.example #":                               `name "{x}" must be`,
		"agent a https://a.example\nagent b https://A.example:443/ #": "agent a has the same URL",
		"agent a https://a.example {\nkeys_url a.example #\n}":        "a keys_url: the URL must start with https://",
		"agent a https://a.example {\nnonce twice #\n}":               "once, required or ignore",
		"agent a https://a.example {\npurpose a\npurpose b #\n}":      "option purpose is repeated",
		"agent a https://a.example {\noperator \"a b\" #\n}":          `operator "a b" must be`,
		"agent a https://a.example\nagent a https://b.example #":      "URL",
		"key a missing.pem #":                                         "open missing.pem",
		"key a bot.pem #":                                             "it is a private key, and a verifier needs only the public one; make that with: caddy web-bot-auth jwks bot.pem",
		"key a registry.txt #":                                        "found no key",
		"key a partner.pem\nkey b partner.pem #":                      "already pinned as a",
		"registry partner.pem #":                                      "not a list of key-set URLs: line 1",
		"registry http://registry.example #":                          "must start with https://",
		"deny nobody #":                                               `"nobody" is not an https URL or a key thumbprint, nor a name`,
		"key a partner.pem\nrequire chatgpt #":                        "add catalog",
		"require https://a.example #":                                 "add an agent line",
		"discover\nrequire https://a.example/k?tenant=1 #":            "with any other query too",
		"require #":                    "takes one or more arguments",
		"authority a.example:443 #":    "without a scheme or port",
		"require_components @bogus #":  "not supported",
		"require_components @status #": "only for responses",
		"max_lifetime 0 #":             "not a positive duration",
		"clock_skew -1s #":             "must not be negative",
		"max_body lots #":              "not a size",
		"max_body 1GiB #":              "must be below 64 MiB",
	} {
		check("localhost {\nweb_bot_auth {\n"+options+"\n}\n}", want)
	}
	for options, want := range map[string]string{
		"ca_file partner.pem #":                   "found no PEM certificate",
		"allow_networks intranet #":               "allow_networks: invalid IP address",
		"deny chatgpt #":                          "not an https URL or a key thumbprint",
		"replay_store http://:hunter2@db #":       "unknown scheme",
		"replay_store redis://:hunter2/x@db #":    "escape any special characters",
		"replay_store redis://db hunter2 #":       "takes <redis-url>",
		"fetch_timeout 1s\n}\nweb_bot_auth { #\n": "global option is repeated",
	} {
		check("{\nweb_bot_auth {\n"+options+"\n}\n}", want)
	}
	check("localhost {\nweb_bot_auth chatgpt #\n}", "takes its options in a block")
	check("localhost {\n@m web_bot_auth http://a.example #\n}", "must start with https://")
}

// FuzzCaddyfile checks that a handler which adapts is also accepted as JSON.
func FuzzCaddyfile(f *testing.F) {
	// The options that name files are left out, so that the fuzzer opens none.
	opensFiles := regexp.MustCompile(`key["` + "`" + `\s]|registry|ca_file|addresses|robots|\{(\$|file)|<<|\\`)
	f.Add(regexp.MustCompile(`(?s)\tkey partner.*\tcatalog`).ReplaceAllString(everyOption, "catalog"))
	f.Add("web_bot_auth a {\noperator b\n}")
	f.Add("web_bot_auth {\nallow_networks ::1\nreplay_store rediss://u:p@h/1\n}")
	f.Fuzz(func(t *testing.T, text string) {
		tokens, err := caddyfile.Tokenize([]byte(text), "Caddyfile")
		if err != nil || opensFiles.MatchString(strings.ReplaceAll(text, "\r", "")) {
			return
		}
		unmarshal := func(id string) (caddy.Module, error) {
			module := testbot.Must(caddy.GetModule(id)).New()
			return module, module.(caddyfile.Unmarshaler).UnmarshalCaddyfile(caddyfile.NewDispenser(tokens))
		}
		_, _ = unmarshal("web_bot_auth")
		_, _ = unmarshal("http.matchers.web_bot_auth")
		handler, err := unmarshal("http.handlers.web_bot_auth")
		if err != nil {
			return
		}
		var config caddy.Config
		if err := json.Unmarshal(siteConfig(t, 0, testbot.Must(json.Marshal(handler))), &config); err != nil {
			t.Fatal(err)
		}
		if err := caddy.Validate(&config); err != nil {
			t.Fatal(err)
		}
	})
}
