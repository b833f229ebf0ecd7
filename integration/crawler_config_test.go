package integration

import (
	"fmt"
	"strings"
	"testing"
)

// jsonSite returns the JSON config of verdictSite, with these members in its handler.
func (s *crawlSite) jsonSite(members string) []byte {
	config, err := adapt(s.caddyfile(verdictSite("")))
	equal(s.t, "adapting", err, nil)
	const handler = `"handler":"web_bot_auth"`
	return []byte(strings.Replace(string(config), handler, handler+","+strings.ReplaceAll(members, "DIR", strings.ReplaceAll(s.dir, `\`, "/")), 1))
}

func TestCrawlersInJSON(t *testing.T) {
	s := newCatalogSite(t)
	config := s.jsonSite(`"crawlers":true,"agents":[{"name":"mine","user_agent":["MyBot"],"addresses":["198.51.100.0/24"],"reverse_dns":["googlebot.com"]}]`)
	contains(t, string(config), `"resolvers":["`+s.dns.Addr+`"]`)
	equal(t, "loading", s.loadJSON(config), nil)
	s.gives("address", asGooglebot, onTheList)
	s.gives("address", "MyBot/1.0", unproved)
	s.gives("dns", "MyBot/1.0", inDNS)
	s.gives("impostor", "MyBot/1.0", onTheList)
}

func TestCrawlerConfigMistakes(t *testing.T) {
	s := newCrawlSite(t)
	s.write("list.txt", []byte("192.0.2.0/24\n192.0.2.300\n"))
	// expect takes options whose faulty line ends in "# here".
	expect := func(cause, options, members string) {
		t.Helper()
		caddyfile := s.caddyfile(verdictSite(options))
		before, _, _ := strings.Cut(string(caddyfile), "# here")
		_, err := adapt(caddyfile)
		contains(t, fmt.Sprintln(err), cause, fmt.Sprintf("Caddyfile:%d\n", 1+strings.Count(before, "\n")))
		contains(t, fmt.Sprint(s.loadJSON(s.jsonSite(members))), cause)
	}
	for _, test := range []struct{ option, value, cause string }{
		{"addresses", "192.0.2.0/33", "prefix length from 0 to 32"},
		{"addresses", "192.0.2/24", "not an address or a CIDR range"},
		{"addresses", "192.0.2.1-192.0.2.9", "not an address or a CIDR range"},
		{"addresses", "2001:db8:::/48", "not an address or a CIDR range"},
		{"addresses", "http://127.0.0.1/list.json", "https"},
		{"addresses", "DIR/missing.txt", "missing.txt"},
		{"addresses", "DIR/list.txt", `line 2: "192.0.2.300"`},
		{"reverse_dns", "com", "anyone can have a name under"},
		{"reverse_dns", "googleusercontent.com", "anyone can have a name under"},
		{"reverse_dns", "https://bot.test", "not a domain suffix"},
		{"user_agent", "Mozilla", "browsers send"},
		{"user_agent", "ab", "3 to 64 characters"},
	} {
		good := map[string]string{"addresses": "192.0.2.1", "reverse_dns": "bot.test", "user_agent": "OtherBot"}[test.option]
		expect(test.cause,
			fmt.Sprintf("agent a {\nuser_agent MyBot\n%s %s\n%[1]s %[3]s # here\n}", test.option, good, test.value),
			fmt.Sprintf(`"agents":[{"name":"a","user_agent":["MyBot"]},{"name":"a",%q:[%q]}]`, test.option, test.value))
	}
	expect("agent a has the token", "agent a {\nuser_agent MyBot\n}\nagent b {\nuser_agent mybot/ # here\n}",
		`"agents":[{"name":"a","user_agent":["MyBot"]},{"name":"b","user_agent":["mybot/"]}]`)
	expect("add user_agent", "agent a {\naddresses 192.0.2.1 # here\n}", `"agents":[{"name":"a","addresses":["192.0.2.1"]}]`)
	expect("add user_agent", "agent a {\nreverse_dns bot.test # here\n}", `"agents":[{"name":"a","reverse_dns":["bot.test"]}]`)
	expect("add crawlers", "agent googlebot {\naddresses 192.0.2.1 # here\n}", `"agents":[{"name":"googlebot","addresses":["192.0.2.1"]}]`)
	expect("no request can be this bot", "agent a # here", `"agents":[{"name":"a"}]`)

	config := strings.Replace(string(s.jsonSite(`"catalog":true`)), s.dns.Addr, "127.0.0.1:0", 1)
	contains(t, fmt.Sprint(s.loadJSON([]byte(config))), "port from 1 to 65535")
	_, err := adapt([]byte("{\nweb_bot_auth {\nresolvers 127.0.0.1:0\n}\n}"))
	contains(t, fmt.Sprint(err), "port from 1 to 65535", "Caddyfile:3")
}
